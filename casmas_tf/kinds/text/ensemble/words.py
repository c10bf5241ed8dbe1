"""What the networks of an ensemble read of a batch of texts. They compute it once for all."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.cells.alignment import attended, stems_of
from casmas_tf.cells.joint_unroll import STEPS_A_TURN, batched_product
from casmas_tf.kinds.text.description import TextDescription
from casmas_tf.preprocessing.pretrained.token_table import load_table
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.preprocessing.subwords import Subwords, character_ngrams
from casmas_tf.preprocessing.words import Vocabulary

_NGRAM_WIDTHS = (3, 4)


class Parts(NamedTuple):
    """The parts of words, such as subwords. Part i has the id `ids[i]`, in word `owners[i]`."""

    owners: tf.Tensor
    ids: tf.Tensor


class Lexicon:
    """A task's lookup tables, and its pretrained vectors if it has any.

    Attributes:
        splitters: The lookup of each source of word parts. "earlier_words" and "earlier_subwords"
            are those of the task whose frozen vectors a network reads.
    """

    def __init__(self, description: TextDescription) -> None:
        self.texts, self.marked = description["texts"], description["form"] == "marked"
        self.max_tokens = description["max_tokens"]
        splitting = description.get("token_table", {}).get("splitting", {})
        table_subwords = Subwords(description.get("table_subwords", []), **splitting)
        self.splitters: dict[str, Vocabulary | Subwords] = {
            "words": Vocabulary(description.get("words", []), max_tokens=self.max_tokens),
            "subwords": Subwords(description.get("subwords", [])),
            "table_subwords": table_subwords,
        }
        if earlier := description.get("earlier_vocabulary"):
            self.splitters["earlier_words"] = Vocabulary(earlier["words"], max_tokens=0)
            self.splitters["earlier_subwords"] = Subwords(earlier["subwords"])
        self._description = description
        width = description["token_table"]["width"] if "token_table" in description else 0
        self.table = tf.Variable(
            tf.zeros([table_subwords.size, width]), trainable=False, name="token_table"
        )

    def load_table(self) -> None:
        """Reads the pretrained vectors, if there are any. A stored model has its own copy."""
        if record := self._description.get("token_table"):
            table = load_table(record["name"], self._description["tokenizer"])
            self.table.assign(table.kept_vectors(self._description["table_subwords"]))

    @property
    def resources(self) -> Mapping[str, Any]:
        tables = {name: splitter.table for name, splitter in self.splitters.items()}
        return {"vocabulary": tables.pop("words"), **tables}


class Words:
    """The tokens of a batch, end to end. Each figure is computed when a network first needs it.

    With more than one text an example, the batch is arranged as pairs: text `i` and text
    `i + count / 2` are partners. A choice has a pair for each of its alternatives.

    Attributes:
        count: The number of texts.
        owners: The text of each token.
        distinct, places: Token `i` is the word `distinct[places[i]]`.
        states: What a frozen encoder has made of each token, if the networks read one.
        columns, pictures: As in `Tokens`.
        mask, grid: [texts, steps]. Where a text has a token, and that token's position.
    """

    def __init__(
        self, tokens: Tokens, lexicon: Lexicon, *, texts: int, training: bool = False
    ) -> None:
        self.columns, self.pictures = tokens.columns, tokens.pictures
        tokens = tokens.frozen or tokens
        self._product = tf.matmul if training else batched_product
        self._lexicon, self.texts = lexicon, texts
        splits = tf.cast(tokens.values.row_splits, tf.int32)
        starts, lengths, spans = splits[:-1], splits[1:] - splits[:-1], tokens.spans
        if not lexicon.marked:  # The reader has already cut a window around any marked words.
            lengths = tf.minimum(lengths, lexicon.max_tokens)
        if texts > 2:
            size = tf.size(starts) // texts
            rows = tf.concat(
                [tf.tile(tf.range(size), [texts - 1]), tf.range(size, size * texts)], 0
            )
            starts, lengths, spans = (tf.gather(one, rows) for one in (starts, lengths, spans))
        self.lengths, self.count, self._spans = lengths, tf.size(lengths), spans
        self.steps = tf.maximum(tf.reduce_max(lengths), 1)
        self.mask = tf.range(self.steps) < lengths[:, None]
        self.owners, self.positions = tf.unstack(tf.cast(tf.where(self.mask), tf.int32), axis=1)
        firsts = tf.cumsum(lengths, exclusive=True)[:, None]
        self.grid = tf.where(self.mask, firsts + tf.range(self.steps), tf.size(self.owners))
        kept = tf.gather(starts, self.owners) + self.positions
        self._flat = tf.gather(tokens.values.flat_values, kept)
        self.distinct, self.places = tf.unique(self._flat)
        self.states = None if tokens.states is None else tf.gather(tokens.states, kept)
        self._whole: dict[str, Parts] = {}
        self._parts: dict[tuple[str, int], Parts] = {}

    def padded(self, values: tf.Tensor) -> tf.Tensor:
        """Turns [tokens, width] into [texts, steps, width], with zeros as padding."""
        return tf.gather(tf.pad(values, [[0, 1], [0, 0]]), self.grid)

    def nearest(self, vectors: tf.Tensor) -> tf.Tensor:
        """Returns [tokens, 1], each vector's largest product with one of the partner text.

        The partner counts as padded with zeros to the longest text of its own example, as it is
        when that example is asked alone. The further padding of a batch is left out.
        """
        rows, places = self.padded(vectors), 2 * (self.texts - 1)
        longest = tf.tile(tf.reduce_max(tf.reshape(self.lengths, [places, -1]), axis=0), [places])
        is_further = tf.cast(tf.range(self.steps) >= longest[:, None], tf.float32)
        products = self._product(rows, self._partners(rows), adjoint_b=True)
        products -= 1e9 * tf.expand_dims(is_further, 1)
        return self.unpadded(tf.reduce_max(products, axis=2, keepdims=True))

    def attended(self, vectors: tf.Tensor) -> tf.Tensor:
        """Returns, for each token, the partner text's vectors weighted by dot-product attention."""
        rows = self.padded(vectors)
        others, is_real = (self._partners(own) for own in (rows, tf.cast(self.mask, tf.float32)))
        return self.unpadded(attended(rows, others, is_real, self._product))

    def maximum(self, values: tf.Tensor) -> tf.Tensor:
        """Pools [tokens, width] to [texts, width]. An empty text gets zeros."""
        pooled = tf.math.unsorted_segment_max(values, self.owners, self.count)
        return tf.where(self.mask[:, :1], pooled, 0.0)

    def mean(self, values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Like `maximum`, but for the mean with `weights` [tokens, 1]."""
        sums = (
            tf.math.unsorted_segment_sum(one, self.owners, self.count)
            for one in (weights * values, weights)
        )
        return tf.math.divide_no_nan(*sums)

    def vectors(self, source: str, table: tf.Variable) -> tf.Tensor:
        """Sums the rows of each distinct word's parts, and divides by the root of their number."""
        parts = self._parts_of(source, table.shape[0])
        ids, places = tf.unique(parts.ids)
        return tf.sparse.segment_sqrt_n(
            tf.gather(table, ids), places, parts.owners, num_segments=tf.size(self.distinct)
        )

    def _parts_of(self, source: str, rows: int) -> Parts:
        """Returns the parts of the distinct words that have one of a network's `rows` vectors."""
        if (source, rows) not in self._parts:
            if source == "ngrams":
                found = Parts(self._ngrams.owners, self._ngrams.ids % rows)
            elif source == "hashed_words":
                ids = tf.cast(tf.strings.to_hash_bucket_fast(self.distinct, rows), tf.int32)
                found = Parts(tf.range(tf.size(ids)), ids)
            else:
                whole = self._looked_up(source)
                kept = tf.where(whole.ids < rows)[:, 0]
                found = Parts(*(tf.gather(one, kept) for one in whole))
            self._parts[source, rows] = found
        return self._parts[source, rows]

    @functools.cached_property
    def table_vectors(self) -> tf.Tensor:
        """The mean pretrained vector of each distinct word's subwords."""
        return tf.stop_gradient(self.vectors("table_subwords", self._lexicon.table))

    @functools.cached_property
    def matches(self) -> tf.Tensor:
        """[tokens, 2]. Whether the partner text has the same word, and a word of the same stem."""
        stems = self.distinct
        if stems.dtype == tf.string:
            stems = stems_of(stems)
        ids = tf.stack([self.places, tf.gather(tf.unique(stems)[1], self.places)], axis=1) + 1
        theirs = tf.gather(self._partners(self.padded(ids)), self.owners)
        return tf.cast(tf.reduce_any(tf.equal(theirs, ids[:, None]), axis=1), tf.float32)

    @functools.cached_property
    def marks(self) -> tf.Tensor:
        """[tokens, 1]. Whether each token is one of the marked words."""
        starts, ends = tf.unstack(tf.gather(tf.cast(self._spans, tf.int32), self.owners), 2, axis=1)
        return tf.cast((starts <= self.positions) & (self.positions < ends), tf.float32)[:, None]

    @functools.cached_property
    def both_ways(self) -> tuple[tf.Tensor, tf.Tensor]:
        """How `joint_unroll` reads the tokens, and where it writes their outputs.

        Its inputs are a row of padding, and then each token's forward and backward row. Returns the
        row that each slot of [steps, directions, texts] reads, and each token's two slots.
        """
        steps = (self.steps + STEPS_A_TURN - 1) // STEPS_A_TURN * STEPS_A_TURN
        mirrored = tf.gather(self.lengths, self.owners) - 1 - self.positions
        slots = (2 * tf.stack([self.positions, mirrored], 1) + [0, 1]) * self.count
        slots += self.owners[:, None]
        rows = 1 + tf.reshape(tf.range(tf.size(slots)), tf.shape(slots))
        reads = tf.math.unsorted_segment_sum(rows, slots, 2 * steps * self.count)
        return tf.reshape(reads, [steps, 2, self.count]), slots

    def unpadded(self, padded: tf.Tensor) -> tf.Tensor:
        """The inverse of `padded`."""
        return tf.gather(tf.reshape(padded, [-1, padded.shape[-1]]), self._slots)

    def _partners(self, rows: tf.Tensor) -> tf.Tensor:
        """Swaps the rows of the first and the second texts. A lone text is its own partner."""
        return rows if self.texts == 1 else tf.concat(tf.split(rows, 2)[::-1], axis=0)

    @functools.cached_property
    def _slots(self) -> tf.Tensor:
        return self.owners * self.steps + self.positions

    def _looked_up(self, source: str) -> Parts:
        if source not in self._whole:
            splitter = self._lexicon.splitters[source]
            if isinstance(splitter, Subwords):
                self._whole[source] = Parts(*splitter(self.distinct))
            else:
                ids = splitter.table.lookup(self.distinct)
                self._whole[source] = Parts(tf.range(tf.size(ids)), ids)
        return self._whole[source]

    @functools.cached_property
    def _ngrams(self) -> Parts:
        owners, hashes = character_ngrams(self.distinct, _NGRAM_WIDTHS, 2**31 - 1)
        return Parts(owners, tf.cast(hashes, tf.int32))
