"""Pretrained models that are trained as a whole: a transformer, or one of our language models."""

import collections

import tensorflow as tf

from casmas_tf.cells.choice import preset_of
from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.fine_tuning import TunedEncoder, TunedVectors
from casmas_tf.errors import UserError
from casmas_tf.features.extras import loading
from casmas_tf.features.pretrained.reader import PieceReader
from casmas_tf.features.pretrained.transformers import Transformer, from_preset
from casmas_tf.features.readers import Reader, Tokens
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.model.network import PoolingModel, TextModel, head_variables
from casmas_tf.kinds.text.task import BaseTextTask


class CrossEncoder(TextModel):
    """A linear head on the mean state of a transformer that reads both texts together.

    The transformer's own dropout stays off: it has a random state, which a step must not have.
    A token whose scale is 0 is left out.
    """

    def __init__(
        self, transformer: Transformer, *, texts: int, outputs: int, dropout: float, seed: int
    ) -> None:
        self._transformer, self.texts, self._dropout = transformer, texts, dropout
        self._head = head_variables(transformer.width, outputs, seed)

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        weights = (one for one in self._transformer.tracked if isinstance(one, tf.Variable))
        trained = (one for one in weights if one.trainable)
        return {**{f"transformer/{n}": one for n, one in enumerate(trained)}, **self._head}

    def bind(self, tokens: Tokens, seed: tf.Tensor | None = None) -> Deferred:
        ids, (kernel, bias) = tokens.values, self._head.values()
        if tokens.scales is not None:
            ids = tf.ragged.boolean_mask(ids, tokens.scales > 0)
        size = ids.nrows() // self.texts
        first, *others = (ids[n * size : (n + 1) * size] for n in range(self.texts))
        pooled = map(self._transformer.pooled, [[first, other] for other in others] or [[first]])
        outputs = tf.concat([dropout(one, self._dropout, seed) @ kernel for one in pooled], axis=1)
        return lambda architecture: outputs + bias

    def bind_texts(self, tokens: Tokens) -> Deferred:
        return lambda architecture: self._transformer.pooled([tokens.values])

    def extract(self, architecture: tf.Tensor | None) -> TextModel:
        return self


class FineTuningTask(BaseTextTask):
    def build(self, seed: int) -> tuple[Reader, TextModel]:
        name, texts = preset_of(str(self.shared.cell)), self.description["texts"]
        with loading(
            f"Cannot load {name} to fine-tune it",
            "Give hf://OWNER/NAME, preset:NAME for one of keras-hub's, or a folder with either.",
        ):
            transformer = from_preset(name).as_of(self.description.get("tokenizer", 1))
        max_tokens, most = self.description["max_tokens"], transformer.most_in_a_pair
        if most and texts > 1 and max_tokens > most:
            raise UserError(
                f"{name} reads both texts together, so --max_tokens must be at most {most}, but "
                f"is {max_tokens}."
            )
        self.description = {**self.description, "requires": list(transformer.requires)}
        self.description.pop("words", None)
        self._transformer, rate = transformer, float(self.choices["dropout"])
        model = CrossEncoder(
            transformer, texts=texts, outputs=len(self.outputs), dropout=rate, seed=seed
        )
        return PieceReader(transformer, max_tokens, marked=False), self.with_columns(model)

    def _prepare(self, data: TextData) -> None:
        """A piece that occurs in only one row keeps its pretrained vector.

        Otherwise the export, set beside the published weights, would list the rare pieces.
        """
        super()._prepare(data)
        if self.description.get("rare_words"):
            return
        rows = collections.Counter[int]()
        tokens = self.batch("train", tf.range(len(data.splits["train"]))).tokens.values.to_list()
        for place in {pair.texts: n for n, pair in enumerate(data.splits["train"])}.values():
            rows.update(set().union(*tokens[place :: len(data.splits["train"])]))
        self._transformer.freeze_pieces([rows[n] < 2 for n in range(len(self._transformer.pieces))])


class LanguageTuningTask(BaseTextTask):
    """Pools the outputs of a language model, which reads each text separately."""

    def build(self, seed: int) -> tuple[Reader, TextModel]:
        encoder = self.shared.encoder("encoder", input_size=0)
        assert isinstance(encoder, TunedEncoder)
        self.description = self.description.copy()
        self.description.pop("words", None)
        marked = self.description["form"] == "marked"
        model = PoolingModel(
            [encoder],
            TunedVectors(encoder),
            texts=self.description["texts"],
            outputs=len(self.outputs),
            marked=marked,
            dropout=float(self.choices["dropout"]),
            seed=seed,
        )
        splitter = encoder.model.as_of(self.description.get("tokenizer", 1))
        reader = PieceReader(splitter, self.description["max_tokens"], marked=marked)
        return reader, self.with_columns(model)
