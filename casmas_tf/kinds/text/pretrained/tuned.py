"""The fine-tuned encoder as a member of a text model."""

import tensorflow as tf

from casmas_tf.backbone.model import Sequences
from casmas_tf.cells.dropout import dropout
from casmas_tf.kinds.text.description import output_names, texts_read
from casmas_tf.kinds.text.model.abilities import EncodesTexts
from casmas_tf.kinds.text.model.columns import HEAD_SCALE
from casmas_tf.kinds.text.pretrained.pieces import paired
from casmas_tf.models.member import Context
from casmas_tf.models.task import Task
from casmas_tf.models.tuned import TunedMember
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.spaces.model_spec import MemberSpec

_DROPOUT = 0.1


class TunedTextMember(TunedMember, EncodesTexts):
    """A linear head on the mean of the last states.

    The choice "pairs" says whether a pair is read "together", as one sequence, or "apart".
    """

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self._texts, outputs = self.description["texts"], len(output_names(self.description))
        self._compares = self._texts > 1 and self.choices.get("pairs") == "apart"
        width = self.backbone.architecture["width"] * (4 if self._compares else 1)
        self.add("head_kernel", [width, outputs], 0.0)
        self.add("head_bias", [outputs], 0.0)
        if columns := len(context.preprocessor.columns.names):
            self.add("column_kernel", [columns, outputs], 0.0)

    def start(self, task: Task) -> None:
        if task.earlier and "reads" in self.choices:
            task.earlier.start(self)
        else:
            super().start(task)

    def sequences(self, tokens: Tokens) -> Sequences:
        is_apart = self._texts == 1 or self._compares
        return tokens.pieces.apart if is_apart else tokens.pieces.together(self._texts)

    def __call__(self, tokens: Tokens, seed: tf.Tensor | None = None) -> tf.Tensor:
        pooled = self._pooled(self.sequences(tokens))
        if self._compares:
            u, v = paired(pooled, self._texts)
            pooled = tf.concat([u, v, tf.abs(u - v), u * v], axis=1)
        rows = self.dense("head", dropout(pooled, _DROPOUT, seed))
        outputs = tf.concat(tf.split(rows, max(self._texts - 1, 1)), axis=1)
        if tokens.columns is None:
            return outputs
        return outputs + HEAD_SCALE * tokens.columns @ self.variables["column_kernel"]

    def text_vectors(self, tokens: Tokens) -> tf.Tensor:
        return self._pooled(tokens.pieces.apart)

    @classmethod
    def tokens_an_example(cls, task: Task) -> float:
        return task.description["backbone"]["mean_tokens"] * texts_read(task.description)

    def _pooled(self, sequences: Sequences) -> tf.Tensor:
        return sequences.mean(self.layers(sequences))
