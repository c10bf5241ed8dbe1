"""A fine-tuned T5."""

import tensorflow as tf

from casmas_tf.cells.choice import preset_of
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.kinds.seq2seq.networks import Seq2SeqNetwork
from casmas_tf.kinds.seq2seq.vocabulary import Sources
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.writing.t5 import T5, t5_named

_SAMPLE = 50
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
        t5, train = t5_named(preset_of(spec["cell"])), task.data.splits["train"]
        pairs = [train[row] for row in sample_evenly(len(train), _SAMPLE)]
        source, target = (t5.ids(tf.constant([p[side] for p in pairs]))[1] for side in (0, 1))
        batch_size = int(spec["choices"]["batch_size"])
        return t5.training_seconds(source.numpy().mean(), target.numpy().mean(), batch_size)
