"""A caption for each clip: how the members' outputs become one, and how it is scored."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.export.saved_models import Servable, float_count
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.description import CaptionDescription, grid_of, uses_bank
from casmas_tf.kinds.captions.model.consensus import consensus
from casmas_tf.kinds.captions.model.network import CaptionNetwork
from casmas_tf.kinds.captions.model.preprocessor import Clips
from casmas_tf.kinds.captions.model.references import References, ReferencesByCaption
from casmas_tf.kinds.captions.model.signatures import caption_signatures
from casmas_tf.kinds.captions.model.validation import CaptionValidation
from casmas_tf.kinds.captions.model.vocabulary import Vocabulary
from casmas_tf.kinds.captions.scoring import METRICS, evaluate_captions
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.member import Member
from casmas_tf.models.objective import Batch, Objective
from casmas_tf.models.task import Task
from casmas_tf.pictures.backbones import FrameEncoder
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.writing.decoding import Decoded, Written

_CLIPS_A_CALL = 64
_SAMPLES = 6

_log = logging.getLogger(__name__)


class Captions(Objective):
    """A model's outputs are `Written`. A lone network gives them, and a `Voter` an `Opinion`."""

    metric, checkpoint_metric = METRICS["cider"], METRICS["mean"]
    description: CaptionDescription

    def __init__(self, description: CaptionDescription) -> None:
        super().__init__(description)
        self._vocabulary = Vocabulary(description["words"])
        self._spellings = self._vocabulary.spellings

    def describe(self, specs: Sequence[MemberSpec]) -> CaptionDescription:
        """An ensemble tells whether it holds training captions."""
        if "grams" not in self.description:
            return self.description
        return {**self.description, "bank": uses_bank(specs)}

    def targets(self, data: CaptionData) -> dict[str, References]:
        vocabulary, max_words = self._vocabulary, self.description["max_words"]
        return {
            "train": ReferencesByCaption(data.splits["train"], vocabulary, max_words),
            "validation": References(data.splits["validation"], vocabulary),
        }

    def combine(self, members: Sequence[Any], inputs: Clips) -> Written:
        outputs = [member(inputs) for member in members]
        return outputs[0] if isinstance(outputs[0], Written) else consensus(members, outputs)

    def reward(self, outputs: Decoded, batch: Batch) -> tf.Tensor:
        """Returns the mean CIDEr of some captions, however they were decoded."""
        return tf.reduce_mean(batch.targets.references.cider(batch.targets.clips, *outputs))

    # Scoring

    def evaluate(self, task: Task, split: str) -> Evaluation:
        clips = task.data.splits[split]
        captions = [
            self._sentence(ids)
            for _, decoded in self._decoded(task, split)
            for ids in decoded.words.numpy()
        ]
        references = [clip.captions for clip in clips]
        return evaluate_captions(captions, references, clip=[clip.name for clip in clips])

    def validation_score(self, task: Task) -> float:
        cider = task.targets["validation"].cider
        scores = [cider(clips, *decoded) for clips, decoded in self._decoded(task, "validation")]
        return 100 * float(tf.reduce_mean(tf.concat(scores, axis=0)))

    def validation(self, task: Task) -> CaptionValidation:
        return CaptionValidation(task)

    def samples(self, task: Task) -> list[dict[str, Any]]:
        """Captions evenly spaced test clips, so that none is picked for having a good caption."""
        test = task.data.splits["test"]
        places = np.unique(np.linspace(0, len(test) - 1, _SAMPLES).round().astype("int32"))
        rows = self.attended(extracted(task), task.examples["test"].inputs(tf.constant(places)))
        return [
            {"clip": test[place].name, **row, "references": list(test[place].captions[:2])}
            for place, row in zip(places, rows, strict=True)
        ]

    def attended(self, members: Sequence[Member], clips: Clips) -> list[dict[str, Any]]:
        """Returns each clip's `caption`, its `words`, and each word's `attention`, if any.

        That is the mean over the networks with attention, as each of them reads the caption.
        """
        decoded = self.combine(members, clips).decoded
        networks = [member for member in members if isinstance(member, CaptionNetwork)]
        networks = [network for network in networks if network.writer.attends] or networks[:1]
        by_network = [network.attention(clips, decoded.words) for network in networks]
        weights = [np.mean(of_clip, axis=0) for of_clip in zip(*by_network, strict=True)]
        grid, rows = {"grid": side} if (side := grid_of(self.description)) else {}, []
        for row, length in enumerate(decoded.lengths):
            ids = decoded.words[row, :length].numpy()
            attention = weights[row][: len(ids)].astype(float).round(3).tolist() if weights else []
            words = [self._vocabulary.words[word] for word in ids]
            rows.append(
                {"caption": self._sentence(ids), "words": words, "attention": attention, **grid}
            )
        return rows

    def _sentence(self, ids: np.ndarray) -> str:
        return "".join(self._spellings[word] for word in ids).strip()

    def _decoded(self, task: Task, split: str) -> Iterator[tuple[tf.Tensor, Decoded]]:
        """Yields the positions and the captions of each batch. One graph serves all splits."""
        used, size = task.used, task.size(split)
        write = task.traced(
            "captions",
            lambda features, lengths: self.combine(used, Clips(features, lengths)).decoded,
            tf.TensorSpec([None, self.description["feature_width"]]),
            tf.TensorSpec([None], tf.int32),
        )
        for start in range(0, size, _CLIPS_A_CALL):
            positions = tf.range(start, min(start + _CLIPS_A_CALL, size))
            clips = task.examples[split].inputs(positions)
            yield positions, write(clips.features, clips.lengths)

    # Exporting

    def servable(self, model: Ensemble) -> Servable:
        recipe, frame_encoder, members = self.description["extraction"], None, extracted(model)
        try:
            frame_encoder = FrameEncoder.of_recipe(recipe) if recipe else None
        except UserError as error:
            _log.warning("%s is exported without its `frames` signature. %s", model.name, error)
        spellings = tf.Variable(self._spellings, trainable=False, name="spellings")
        resources = {"spellings": spellings}
        if not model.is_lone:  # With it, an ensemble can be built again from its export alone.
            mean = tf.io.serialize_tensor(tf.constant(self.description["feature_mean"], tf.float32))
            resources["feature_mean"] = tf.Variable(mean, trainable=False)
        if frame_encoder:
            resources["backbones"] = frame_encoder.tracked
        signatures = caption_signatures(
            lambda clips: self.combine(members, clips), spellings, self.description, frame_encoder
        )
        return Servable(signatures, weights_of(members), resources)

    def weight_count(self, model: Ensemble) -> int:
        """A backbone does not count, since the search cannot change it."""
        return float_count(weights_of(extracted(model)))

    def typical_request(self, task: Task) -> Callable[[], object]:
        """The call goes from a clip's features to its caption, without the backbone."""
        clip, members = task.examples["validation"].inputs(tf.constant([0])), extracted(task)
        graph = tf.function(lambda: self.combine(members, clip), autograph=False)
        answer = graph.get_concrete_function()
        # The call must keep the members alive, whose variables the graph only borrows.
        return lambda: (answer(), members)


def extracted(model: Ensemble) -> list[Member]:
    """Returns the members as the model's export has them."""
    return [member.extract() for member in model.used]


def weights_of(members: Sequence[Member]) -> list[tf.Variable]:
    """Returns the variables of `extracted` members, in the order of an export."""
    weights = [weight for member in members for weight in member.weights]
    return [*weights, *members[0].common_variables.values()]
