"""Video captioning as a Task."""

import functools
import logging
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.cells.axes import Axes
from casmas_tf.cells.encoders import OfCell
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.errors import UserError
from casmas_tf.export.saved_models import Servable
from casmas_tf.features.backbones import FrameEncoder
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.kinds.captions.description import CaptionDescription
from casmas_tf.kinds.captions.model.batches import (
    CaptionBatch,
    CaptionReader,
    ClipBatch,
    ClipReader,
)
from casmas_tf.kinds.captions.model.decoding import BeamSearch, Decoded, attention_of, greedy
from casmas_tf.kinds.captions.model.fast_cider import FastCider
from casmas_tf.kinds.captions.model.network import MARKS, CaptionModel
from casmas_tf.kinds.captions.model.signatures import (
    caption_servable,
    frame_front_end,
    sentences,
    spellings,
)
from casmas_tf.kinds.captions.scoring import METRICS, evaluate_captions
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.model_spec import Choices
from casmas_tf.training.task import Task

_EVALUATION_BATCH = 64
_SAMPLES = 6

_log = logging.getLogger(__name__)


class CaptionTask(Task):
    """A training example is a caption. A validation or test example is a clip."""

    metric, checkpoint_metric = METRICS["cider"], METRICS["mean"]
    description: CaptionDescription
    adjacent_examples = 4

    def __init__(
        self,
        description: CaptionDescription,
        data: CaptionData | None,
        shared: SharedWeights,
        choices: Choices,
        seed: int,
    ) -> None:
        super().__init__(description, shared, choices)
        self.averages_weights = bool(choices["average_weights"])
        width = int(choices["input_size"])
        self.encoder = shared.encoder("encoder", input_size=width)
        word_size = description["word_size"] or width
        self.model = CaptionModel(
            self.encoder,
            shared.decoder("decoder", input_size=word_size + width),
            words=[*MARKS, *description["words"]],
            mean=description["feature_mean"],
            scale=description["feature_scale"],
            max_frames=description["max_frames"],
            dropout=float(choices["dropout"]),
            seed=derive_seed(seed, self.name),
        )
        self.search = BeamSearch(
            description["beam_size"], description["max_words"], description["length_penalty"]
        )
        self._decode = tf.function(self._trace_decode, autograph=False, reduce_retracing=True)
        if data:
            ids = {
                word: number for number, word in enumerate(self.model.words) if word not in MARKS
            }
            self._clips = {s: ClipReader(data, s, self.model.max_frames) for s in data.splits}
            self._captions = CaptionReader(self._clips["train"], ids, self.search.max_words)
            self.model.start_at_frequencies(self._captions.word_counts)
            references = [list(map(caption_words, c.captions)) for c in data.splits["validation"]]
            self._cider = FastCider(references, ids)

    def size(self, split: str) -> int:
        return self._captions.size if split == "train" else len(self._clips[split].clips)

    def batch(self, split: str, indices: tf.Tensor) -> CaptionBatch | ClipBatch:
        return self._captions(indices) if split == "train" else self._clips[split](indices)

    def loss(
        self, batch: CaptionBatch, architecture: tf.Tensor | None, seed: tf.Tensor
    ) -> tf.Tensor:
        seeds = tf.unstack(tf.random.split(seed, 2))
        frames = self.model.encode(
            batch.clips.features, batch.clips.lengths, architecture, seeds[0]
        )
        frames = tf.nest.map_structure(functools.partial(tf.gather, indices=batch.owners), frames)
        losses = self.model.loss(frames, batch.words, batch.lengths, architecture, seeds[1])
        return tf.reduce_mean(losses) / self._captions.mean_length

    def reward_fn(self, batch: ClipBatch) -> OfCell:
        """The CIDEr of greedy captions, for a batch of the validation split."""
        encode = self.model.bind(batch.features, batch.lengths)

        def reward(architecture: tf.Tensor | None) -> tf.Tensor:
            frames = encode(architecture)
            decoded = greedy(self.model, frames, architecture, max_words=self.search.max_words)
            return tf.reduce_mean(self._cider(batch.clips, *decoded))

        return reward

    def validation_score(self, architecture: tf.Tensor | None) -> float:
        scores = [
            self._cider(clips, *own) for clips, own in self._decoded("validation", architecture)
        ]
        return 100 * float(tf.reduce_mean(tf.concat(scores, axis=0)))

    def evaluate(self, split: str, architecture: tf.Tensor | None) -> Evaluation:
        clips, spelled = self._clips[split].clips, tf.constant(spellings(self.model.words))
        captions = [
            caption.decode()
            for _, decoded in self._decoded(split, architecture)
            for caption in sentences(decoded.words, spelled).numpy()
        ]
        references = [clip.captions for clip in clips]
        return evaluate_captions(captions, references, clip=[clip.name for clip in clips])

    def _decoded(
        self, split: str, architecture: tf.Tensor | None
    ) -> list[tuple[tf.Tensor, Decoded]]:
        results, size = [], self.size(split)
        for start in range(0, size, _EVALUATION_BATCH):
            batch = self._clips[split](tf.range(start, min(start + _EVALUATION_BATCH, size)))
            results.append((batch.clips, self._decode(batch.features, batch.lengths, architecture)))
        return results

    def _trace_decode(
        self, features: tf.Tensor, lengths: tf.Tensor, architecture: tf.Tensor | None
    ) -> Decoded:
        frames = self.model.encode(features, lengths, architecture)
        return self.search(self.model, frames, architecture)[0]

    def samples(self, architecture: tf.Tensor | None) -> list[dict[str, Any]]:
        """Captions evenly spaced test clips, so that none is picked for having a good caption."""
        test, model = self._clips["test"], self.model.extract(architecture)
        places = np.unique(np.linspace(0, len(test.clips) - 1, _SAMPLES).round().astype("int32"))
        batch = test(tf.constant(places))
        clips = (test.clips[place] for place in places)
        rows = self.attended(model, batch.features, batch.lengths)
        return [
            {"clip": clip.name, **row, "references": list(clip.captions[:2])}
            for clip, row in zip(clips, rows, strict=True)
        ]

    def attended(
        self, model: CaptionModel, features: tf.Tensor, lengths: tf.Tensor
    ) -> list[dict[str, Any]]:
        """Returns each clip's `caption` by an extracted model, and each word's `attention`."""
        frames = model.encode(features, lengths, None)
        decoded = self.search(model, frames, None)[0]
        weights = attention_of(model, frames, decoded.words, None).numpy().astype(float).round(3)
        spelled, rows = spellings(model.words), []
        for row, length in enumerate(lengths):
            ids = decoded.words[row, : decoded.lengths[row]].numpy()
            rows.append(
                {
                    "caption": "".join(spelled[word] for word in ids).strip(),
                    "words": [model.words[word] for word in ids],
                    "attention": weights[row, : len(ids), : int(length)].tolist(),
                }
            )
        return rows

    def servable(self, architecture: tf.Tensor | None) -> Servable:
        recipe, frame_encoder = self.description["extraction"], None
        try:
            frame_encoder = FrameEncoder.of_recipe(recipe) if recipe else None
        except UserError as error:
            _log.warning("%s is exported without its `frames` signature. %s", self.name, error)
        return caption_servable(self.model.extract(architecture), self.search, frame_encoder)

    def front_end(self) -> Servable:
        return frame_front_end(self.model)

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        return self.model.own_variables

    @property
    def own_axes(self) -> dict[str, Axes]:
        return self.model.own_axes
