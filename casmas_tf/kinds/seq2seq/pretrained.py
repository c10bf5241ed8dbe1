"""A fine-tuned T5."""

import tensorflow as tf

from casmas_tf.cells.choice import preset_of
from casmas_tf.kinds.seq2seq.networks import Seq2SeqNetwork
from casmas_tf.kinds.seq2seq.vocabulary import Sources
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.writing.t5 import T5, t5_named

_LEAST_GROWTH = 4.0  # A word is one piece, but its pronunciation may be many.


class Pieces:
    """Stands in for the `Vocabulary`. T5 has no copies, and loses the letters that it lacks."""

    gap = ""

    def __init__(self, t5: T5, growth: float) -> None:
        self._t5, self.growth, self.tracked = t5, max(growth, _LEAST_GROWTH), t5.tracked

    def read(self, texts: tf.Tensor) -> Sources:
        ids, lengths = self._t5.ids(texts)
        return Sources(ids, tf.sequence_mask(lengths), self._t5.spelled(ids), ids)

    def target_ids(self, texts: tf.Tensor, sources: Sources) -> tuple[tf.Tensor, tf.Tensor]:
        return self._t5.ids(texts)

    def spelled(self, ids: tf.Tensor, sources: Sources) -> tf.Tensor:
        return self._t5.spelled(ids)


class T5Network(Seq2SeqNetwork):
    averages_weights = False

    def _build(self, seed: int) -> None:
        self._t5 = t5_named(preset_of(self.spec["cell"]))
        self.vocabulary = Pieces(self._t5, self.description["growth"])
        self.writer = self._t5.transformer(float(self._choices["label_smoothing"]))

    def start(self, task: Task) -> None:
        self._t5.load(self.writer)
        super().start(task)

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        pair = task.data.splits["train"][:: len(task.data.splits["train"]) // 50 + 1]
        t5 = t5_named(preset_of(spec["cell"]))
        lengths = (
            t5.ids(tf.constant(side))[1].numpy().mean() for side in [*zip(*pair, strict=True)][:2]
        )
        return t5.training_seconds(*lengths, int(spec["choices"]["batch_size"]))
