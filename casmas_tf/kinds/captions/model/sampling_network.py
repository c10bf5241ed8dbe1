"""The network of a captioning ensemble."""

import numpy as np
import tensorflow as tf

from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.space import input_width
from casmas_tf.cells.spec import CellSpec
from casmas_tf.kinds.captions.model.consensus import Opinion, Voter
from casmas_tf.kinds.captions.model.network import CaptionNetwork
from casmas_tf.kinds.captions.model.preprocessor import Clips
from casmas_tf.models.member import Context
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec
from casmas_tf.writing.decoding import sample
from casmas_tf.writing.marks import MARKS

_SAMPLES, _TEMPERATURE = 32, 0.7
_NARROW_FEATURES = 128


class SamplingNetwork(CaptionNetwork, Voter):
    """Samples captions, and expects the references to be like their mean.

    Its random numbers are fixed, so a clip always gets the same caption.
    """

    skips = True

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        # At each step the samples cover the range evenly, which varies less than independent draws.
        evenly = np.tile(np.arange(_SAMPLES)[:, None], self.description["max_words"])
        self.variables["ranks"] = tf.Variable(
            np.random.default_rng(seed).permuted(evenly, axis=0), dtype=tf.int32, trainable=False
        )

    def bind(self, inputs: Clips, seed: tf.Tensor | None = None) -> Deferred:
        encoded, ranks = self.encode(inputs, seed), self.variables["ranks"]
        draws = tf.tile((tf.cast(ranks, tf.float32) + 0.5) / _SAMPLES, [tf.size(inputs.lengths), 1])
        draws = tf.ensure_shape(draws, [None, ranks.shape[1]])

        def opinion() -> Opinion:
            captions = sample(self.writer, encoded(), draws, _TEMPERATURE)
            captions = tf.reshape(captions, [-1, *ranks.shape])
            vectors = self.grams.vectors(captions)
            return Opinion(captions, vectors, self.grams.summed(vectors, 1 / _SAMPLES))

        return opinion

    def start(self, task: Task) -> None:
        """Also sets the word vectors to those of a pretrained table, as far as it has the words."""
        super().start(task)
        if self.choices.get("pretrained") and "token_table" in self.choices:
            from casmas_tf.preprocessing.pretrained.token_table import load_table

            vectors, table = self.writer.word_vectors.numpy(), str(self.choices["token_table"])
            known, rows = load_table(table).word_vectors(
                self.description["words"], vectors.shape[1]
            )
            vectors[len(MARKS) + known, : rows.shape[1]] = vectors.std() / (rows.std() or 1) * rows
            self.writer.word_vectors.assign(vectors)

    @property
    def rate_scales(self) -> dict[str, float]:
        """Adam moves every weight alike, so wide features would saturate the first layer."""
        return {"frame_kernel": min(_NARROW_FEATURES / self.description["feature_width"], 1.0)}

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        description, choices = task.description, spec["choices"]
        most, width = description["max_frames"], input_width(choices)
        steps = min(int(choices.get("segments", most)), most)
        a_step = (
            1e-9 * (CellSpec.parse(spec["cell"]).cost_in_nodes + 1) * int(choices["units"]) ** 2
        )
        a_word = a_step + 5e-9 * steps * width + len(description["words"]) * (4e-9 + 0.1e-9 * width)
        a_frame = a_step + 0.05e-9 * description["feature_width"] * width
        return 3e-4 + task.targets["train"].mean_length * a_word + steps * a_frame
