"""Pretrained models that are trained as a whole: a transformer, or one of our language models."""

import collections
from typing import Self

import tensorflow as tf

from casmas_tf.cells.choice import preset_of
from casmas_tf.cells.encoders import Deferred, Encoder
from casmas_tf.cells.fine_tuning import TunedEncoder, TunedVectors
from casmas_tf.cells.inputs import Inputs
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.errors import UserError
from casmas_tf.extras import loading
from casmas_tf.kinds.text.description import TextDescription
from casmas_tf.kinds.text.model.network import LoneNetwork, PoolingNetwork
from casmas_tf.kinds.text.model.preprocessor import TextPreprocessor
from casmas_tf.models.member import Context
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.pretrained.reader import PieceReader
from casmas_tf.preprocessing.pretrained.transformers import Transformer, from_preset
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.spaces.model_spec import MemberSpec


class TransformerPreprocessor(TextPreprocessor):
    """Splits texts into the pieces of the transformer that `cell` names."""

    def __init__(self, description: TextDescription, cell: str) -> None:
        name = preset_of(cell)
        with loading(
            f"Cannot load {name} to fine-tune it",
            "Give hf://OWNER/NAME, preset:NAME for one of keras-hub's, or a folder with either.",
        ):
            self.transformer = from_preset(name).as_of(description["tokenizer"])
        max_tokens, most = description["max_tokens"], self.transformer.most_in_a_pair
        if most and description["texts"] > 1 and max_tokens > most:
            raise UserError(
                f"{name} reads both texts together, so --max_tokens must be at most {most}, but "
                f"is {max_tokens}."
            )
        super().__init__(
            {**_without_words(description), "requires": list(self.transformer.requires)},
            PieceReader(self.transformer, max_tokens, marked=False),
        )


class CrossEncoder(LoneNetwork):
    """A linear head on the mean state of a transformer that reads both texts together.

    The transformer's own dropout stays off: it has a random state, which a step must not have.
    A token whose scale is 0 is left out.
    """

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        self._transformer: Transformer = context.preprocessor.transformer
        variables = (part for part in self._transformer.tracked if isinstance(part, tf.Variable))
        trained = (variable for variable in variables if variable.trainable)
        self.variables = {f"transformer/{n}": variable for n, variable in enumerate(trained)}
        self._add_head(self._transformer.width)

    def start(self, task: Task) -> None:
        """A piece that occurs in only one row keeps its pretrained vector.

        Otherwise the export, set beside the published weights, would list the rare pieces.
        """
        if self.description["rare_words"]:
            return
        train, rows = task.data.splits["train"], collections.Counter[int]()
        tokens = task.examples["train"].inputs(tf.range(len(train))).values.to_list()
        for place in {example.texts: n for n, example in enumerate(train)}.values():
            rows.update(set().union(*tokens[place :: len(train)]))
        self._transformer.freeze_pieces([rows[n] < 2 for n in range(len(self._transformer.pieces))])

    def bind(self, tokens: Tokens, seed: tf.Tensor | None = None) -> Deferred:
        ids = tokens.values
        if tokens.scales is not None:
            ids = tf.ragged.boolean_mask(ids, tokens.scales > 0)
        size = ids.nrows() // self.texts
        first, *others = (ids[n * size : (n + 1) * size] for n in range(self.texts))
        pooled = map(self._transformer.pooled, [[first, other] for other in others] or [[first]])
        outputs = self._head(list(pooled), tokens.columns, seed)
        return lambda: outputs

    def text_vectors(self, tokens: Tokens) -> tf.Tensor:
        return self._transformer.pooled([tokens.values])

    def extract(self) -> Self:
        return self

    @property
    def weights(self) -> list[tf.Variable]:
        return list(self.variables.values())


def language_model_preprocessor(
    description: TextDescription, shared: SharedWeights
) -> TextPreprocessor:
    """Returns what splits texts into the tokens of the language model on the shared weights."""
    splitter = _language_model(shared).model.as_of(description["tokenizer"])
    marked = description["form"] == "marked"
    reader = PieceReader(splitter, description["max_tokens"], marked=marked)
    return TextPreprocessor(_without_words(description), reader)


class TunedNetwork(PoolingNetwork):
    """Pools the outputs of a language model, which reads each text separately."""

    def _layers(self, shared: SharedWeights) -> tuple[Inputs, list[Encoder]]:
        encoder = _language_model(shared)
        return TunedVectors(encoder), [encoder]


def _language_model(shared: SharedWeights) -> TunedEncoder:
    encoder = shared.encoder("encoder", input_size=0)
    assert isinstance(encoder, TunedEncoder)
    return encoder


def _without_words(description: TextDescription) -> TextDescription:
    """A pretrained model has a vocabulary of its own."""
    description = description.copy()
    description.pop("words", None)
    return description
