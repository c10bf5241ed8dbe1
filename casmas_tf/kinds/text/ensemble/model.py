"""The weighted sum of searched networks and a linear path, as a `TextModel`."""

from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.cells.choice import LINEAR
from casmas_tf.cells.encoders import Deferred
from casmas_tf.features.readers import Tokens
from casmas_tf.kinds.text.description import TextDescription
from casmas_tf.kinds.text.ensemble.network import Network, pooled_by
from casmas_tf.kinds.text.ensemble.words import Lexicon, Words
from casmas_tf.kinds.text.linear.blocks import ReadingPath
from casmas_tf.kinds.text.linear.model import LinearPath, Texts, texts_of
from casmas_tf.kinds.text.model.columns import ColumnFeatures
from casmas_tf.kinds.text.model.network import TextModel
from casmas_tf.spaces.model_spec import MemberSpec

Part = Network | LinearPath | ReadingPath


def build_part(description: TextDescription, member: MemberSpec, outputs: int, seed: int) -> Part:
    if member["cell"] != LINEAR:
        return Network(description, member, outputs=outputs, seed=seed)
    choices, is_pair = member["choices"], description["texts"] > 1
    columns = len(ColumnFeatures(description).names)
    if "reads" in choices and "blocks" in choices:  # The sizes are known once it is fitted.
        return ReadingPath.described(choices, is_pair=is_pair, outputs=outputs, columns=columns)
    size = int(choices.get("features", 1))
    return LinearPath(is_pair=is_pair, outputs=outputs, size=size, columns=columns)


class Ensemble(TextModel):
    """Sums its parts' outputs, each times its weight. A part whose weight is 0 is not computed."""

    def __init__(self, lexicon: Lexicon, parts: Sequence[Part], shares: Sequence[float]) -> None:
        self.texts, self.lexicon, self.parts = lexicon.texts, lexicon, parts
        self.shares = {part: share for part, share in zip(parts, shares, strict=True) if share}
        self.networks = [part for part in self.shares if isinstance(part, Network)]

    def bind(self, tokens: Tokens, seed: tf.Tensor | None = None) -> Deferred:
        """Never uses dropout. A network is trained by itself, through `Network.loss`."""
        found: dict[Part, tf.Tensor] = {}
        if self.networks:
            words = Words(tokens, self.lexicon, texts=self.texts)
            pooled = zip(self.networks, pooled_by(self.networks, words), strict=True)
            found = {one: one.head(words, vectors) for one, vectors in pooled}
        for part in self.shares:
            if not isinstance(part, Network):
                rows = part(texts_of(tokens.values, self.texts, tokens.columns))
                found[part] = tf.concat(tf.split(rows, max(self.texts - 1, 1)), axis=1)
        outputs = tf.add_n([share * found[part] for part, share in self.shares.items()])
        return lambda architecture: outputs

    def bind_texts(self, tokens: Tokens) -> Deferred:
        """Returns the first network's vector of each text, read without the other text.

        For the linear path alone it is the outputs, in a pair with an empty first text.
        """
        if self.networks:
            (vectors,) = pooled_by(self.networks[:1], Words(tokens, self.lexicon, texts=1))
        else:
            owners, words, count, *_ = texts_of(tokens.values, 1)
            empty = count if self.texts > 1 else 0
            linear = next(part for part in self.shares if not isinstance(part, Network))
            vectors = linear(Texts(owners + empty, words, count + empty))
        return lambda architecture: vectors

    def extract(self, architecture: tf.Tensor | None) -> TextModel:
        return self

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        variables = {
            f"member_{place}/{name}": variable
            for place, part in enumerate(self.parts)
            for name, variable in part.variables.items()
        }
        reads = any(isinstance(part, Network) and part.reads_table for part in self.parts)
        return {**variables, "token_table": self.lexicon.table} if reads else variables

    @property
    def weights(self) -> list[tf.Variable]:
        """Only the parts that are computed. `zoo.load_cell` expects a plain cell to come first."""
        own = [variable for part in self.shares for variable in part.weights]
        table = [self.lexicon.table] if any(one.reads_table for one in self.networks) else []
        cells = [one.plain_encoder().variables.values() for one in self.networks[:1]]
        return [*(variable for cell in cells for variable in cell), *own, *table]
