"""What a lone captioning network and an ensemble have in common as Tasks."""

import abc
import functools
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.errors import UserError
from casmas_tf.export.saved_models import Servable
from casmas_tf.features.backbones import FrameEncoder
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.kinds.captions.description import CaptionDescription, grid_of
from casmas_tf.kinds.captions.model.batches import (
    CaptionBatch,
    CaptionReader,
    ClipBatch,
    ClipReader,
)
from casmas_tf.kinds.captions.model.captioner import Captioner
from casmas_tf.kinds.captions.model.decoding import Decoded
from casmas_tf.kinds.captions.model.fast_cider import FastCider
from casmas_tf.kinds.captions.model.network import MARKS, CaptionModel
from casmas_tf.kinds.captions.model.self_critical import self_critical_loss
from casmas_tf.kinds.captions.model.signatures import caption_servable, sentences, spellings
from casmas_tf.kinds.captions.scoring import METRICS, evaluate_captions
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import Choices

_EVALUATION_BATCH = 64
_SAMPLES = 6

_log = logging.getLogger(__name__)


class BaseCaptionTask(Task):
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
    ) -> None:
        super().__init__(description, shared, choices)
        self.words = (*MARKS, *description["words"])
        self._ids = {word: number for number, word in enumerate(self.words) if word not in MARKS}
        if data:
            self._clips = {s: ClipReader(data, s, description["max_frames"]) for s in data.splits}
            self._captions = CaptionReader(
                self._clips["train"], self._ids, description["max_words"]
            )
            self._cider = functools.cache(self._cider_of)

    @abc.abstractmethod
    def captioner(self, architecture: tf.Tensor | None) -> Captioner:
        """Returns the trained model as it is exported."""

    @abc.abstractmethod
    def _decode(self, batch: ClipBatch, architecture: tf.Tensor | None) -> Decoded:
        """Gives the captions that `captioner` would give, with the weights of this moment."""

    def size(self, split: str) -> int:
        return self._captions.size if split == "train" else len(self._clips[split].clips)

    def batch(self, split: str, indices: tf.Tensor) -> CaptionBatch | ClipBatch:
        return self._captions(indices) if split == "train" else self._clips[split](indices)

    def evaluate(self, split: str, architecture: tf.Tensor | None) -> Evaluation:
        clips, spelled = self._clips[split].clips, tf.constant(spellings(self.words))
        captions = [
            caption.decode()
            for batch in self._batches(split)
            for caption in sentences(self._decode(batch, architecture).words, spelled).numpy()
        ]
        references = [clip.captions for clip in clips]
        return evaluate_captions(captions, references, clip=[clip.name for clip in clips])

    def samples(self, architecture: tf.Tensor | None) -> list[dict[str, Any]]:
        """Captions evenly spaced test clips, so that none is picked for having a good caption."""
        test = self._clips["test"]
        places = np.unique(np.linspace(0, len(test.clips) - 1, _SAMPLES).round().astype("int32"))
        batch = test(tf.constant(places))
        clips = (test.clips[place] for place in places)
        rows = self.attended(self.captioner(architecture), batch.features, batch.lengths)
        return [
            {"clip": clip.name, **row, "references": list(clip.captions[:2])}
            for clip, row in zip(clips, rows, strict=True)
        ]

    def attended(
        self, captioner: Captioner, features: tf.Tensor, lengths: tf.Tensor
    ) -> list[dict[str, Any]]:
        """Returns each clip's `caption`, its `words`, and each word's `attention`, if any."""
        decoded = captioner(features, lengths)[0]
        weights = captioner.attention(features, lengths, decoded.words)
        grid = {"grid": side} if (side := grid_of(self.description)) else {}
        spelled, rows = spellings(self.words), []
        for row, length in enumerate(decoded.lengths):
            ids = decoded.words[row, :length].numpy()
            attention = weights[row][: len(ids)].astype(float).round(3).tolist() if weights else []
            rows.append(
                {
                    "caption": "".join(spelled[word] for word in ids).strip(),
                    "words": [self.words[word] for word in ids],
                    "attention": attention,
                    **grid,
                }
            )
        return rows

    def servable(self, architecture: tf.Tensor | None) -> Servable:
        recipe, frame_encoder = self.description["extraction"], None
        try:
            frame_encoder = FrameEncoder.of_recipe(recipe) if recipe else None
        except UserError as error:
            _log.warning("%s is exported without its `frames` signature. %s", self.name, error)
        return caption_servable(self.captioner(architecture), self.description, frame_encoder)

    def _loss_of(
        self,
        model: CaptionModel,
        batch: CaptionBatch,
        architecture: tf.Tensor | None,
        seed: tf.Tensor,
    ) -> tf.Tensor:
        seeds = tf.unstack(tf.random.split(seed, 2))
        frames = model.encode(batch.clips.features, batch.clips.lengths, architecture, seeds[0])
        frames = tf.nest.map_structure(functools.partial(tf.gather, indices=batch.owners), frames)
        loss = tf.reduce_mean(
            model.loss(frames, batch.words, batch.lengths, architecture, seeds[1])
        )
        if weight := float(self.choices.get("self_critical", 0)):
            cider, own_seed = self._cider("train"), tf.random.fold_in(seed, 2)
            loss += weight * self_critical_loss(model, frames, batch, cider, architecture, own_seed)
        return loss / self._captions.mean_length

    def _batches(self, split: str) -> Iterator[ClipBatch]:
        for start in range(0, size := self.size(split), _EVALUATION_BATCH):
            yield self._clips[split](tf.range(start, min(start + _EVALUATION_BATCH, size)))

    def _cider_of(self, split: str) -> FastCider:
        references = [list(map(caption_words, one.captions)) for one in self._clips[split].clips]
        with tf.init_scope():  # The first call may come while a step is traced.
            return FastCider(references, self._ids)
