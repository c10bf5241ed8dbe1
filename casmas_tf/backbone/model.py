"""A pretrained encoder's tokenizer and frozen weights, and a batch of sequences as it sees them."""

import functools
import statistics
import threading
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.backbone.checkpoint import Arrays, Checkpoint
from casmas_tf.backbone.files import TOKENIZER, BackboneFiles
from casmas_tf.backbone.layers import Layout, activated, normalized, run_layer
from casmas_tf.backbone.record import BackboneRecord, files_of
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.extras import loading
from casmas_tf.preprocessing.pieces.scripts import pieces_in, scripts_of
from casmas_tf.preprocessing.pieces.tokenizer import PieceTokenizer
from casmas_tf.tracing import shared_in_exports

_SMALL_TABLE = 64_000  # Pieces. A table of at most so many is kept whole.
_BYTES_A_TOKEN = 48  # At most. The rest of a long document need not be split.
_MEASURED_TEXTS = 2000
_LOADING = threading.Lock()

_Variables = dict[str, tf.Variable]


class Backbone:
    """The weights are never trained, so all members and all tasks of a process share them.

    Attributes:
        table: The word vectors. `rows` has each piece's row in it, or else the unknown piece's.
        opening: The ids in front of a sequence's first text, with those of the model's prefix.
    """

    def __init__(self, files: BackboneFiles, scripts: Sequence[str]) -> None:
        self.files, self.architecture = files, files.architecture
        self.max_tokens, self.tokenizer = files.max_tokens, _tokenizer(files)
        self._poolings, self._normalizes = files.poolings, bool(files.modules("Normalize"))
        self.lowers = files.json("sentence_bert_config.json").get("do_lower_case", False)
        self.most_bytes = _BYTES_A_TOKEN * self.max_tokens
        checkpoint, tokenizer = Checkpoint(files), self.tokenizer
        kept = np.arange(len(tokenizer.pieces))
        if scripts:
            special = [*tokenizer.before, *tokenizer.between, *tokenizer.after, tokenizer.unknown]
            kept = np.union1d(pieces_in(tokenizer.pieces, scripts), special)
        rows = np.full(len(tokenizer.pieces), np.searchsorted(kept, tokenizer.unknown), np.int32)
        rows[kept] = np.arange(len(kept))
        self.rows = tf.Variable(rows, trainable=False)
        self.table = tf.Variable(checkpoint.word_table(kept), trainable=False)
        self.embeddings, self.layers = _frozen_layers(files)
        self._projections = [(_frozen(own), name) for own, name in checkpoint.projections()]
        prefix = tokenizer(tf.constant([files.prefix.rstrip()])).values.numpy().tolist()
        self.opening: list[int] = [*tokenizer.before, *prefix]

    @property
    def vector_size(self) -> int:
        if self._projections:
            return int(self._projections[-1][0]["bias"].shape[0])
        return len(self._poolings) * self.architecture["width"]

    def weights(self, depth: int) -> list[tf.Variable]:
        """Returns the weights that it takes to run so many layers. Their order is a format."""
        groups = [self.embeddings, *self.layers[:depth]]
        groups += [own for own, _ in self._projections] if depth == len(self.layers) else []
        return [self.table, *(variable for group in groups for variable in group.values())]

    @property
    def resources(self) -> dict[str, object]:
        """What an export must hold beside the weights."""
        return {"piece_rows": self.rows, "piece_tables": self.tokenizer.tracked}

    @shared_in_exports
    def split(self, texts: tf.Tensor, *, whole: bool = False) -> tf.RaggedTensor:
        """Returns the ids of each text's pieces. Unless `whole`, a long text's end is left out."""
        texts = texts if whole else tf.strings.substr(texts, 0, self.most_bytes)
        texts = tf.strings.lower(texts, encoding="utf-8") if self.lowers else texts
        return self.tokenizer(" " + texts if self.files.prefix.endswith(" ") else texts)

    def sequences(
        self, first: tf.RaggedTensor, second: tf.RaggedTensor | None = None
    ) -> "Sequences":
        """Adds the special tokens to texts or pairs. The longer text of a pair is cut first."""
        tokenizer, texts = self.tokenizer, [first] if second is None else [first, second]
        marks = [self.opening, *[tokenizer.between] * (len(texts) - 1), tokenizer.after]
        room = self.max_tokens - sum(map(len, marks))
        splits = [tf.cast(text.row_splits, tf.int32) for text in texts]
        sizes = [own[1:] - own[:-1] for own in splits]
        if second is None:
            sizes = [tf.minimum(sizes[0], room)]
        else:
            kept = tf.minimum(sizes[0], tf.maximum(room // 2, room - sizes[1]))
            sizes = [kept, tf.minimum(sizes[1], room - kept)]
        # A sequence is a few runs of one long row: marks, a text, marks, and so on.
        row = tf.concat([[n for own in marks for n in own], *(text.values for text in texts)], 0)
        ones, mark_starts = tf.ones_like(sizes[0]), np.cumsum([0, *map(len, marks)]).tolist()
        starts, lengths, offset = [], [], tf.constant(mark_starts[-1])
        for place, own in enumerate(marks):
            starts.append(mark_starts[place] * ones)
            lengths.append(len(own) * ones)
            if place < len(texts):
                starts.append(offset + splits[place][:-1])
                lengths.append(sizes[place])
                offset += splits[place][-1]
        run_starts, run_lengths = (tf.reshape(tf.stack(own, 1), [-1]) for own in (starts, lengths))
        places = tf.raw_ops.RaggedRange(
            starts=run_starts, limits=run_starts + run_lengths, deltas=1
        )
        ids, totals = tf.gather(row, places.rt_dense_values), tf.add_n(lengths)
        is_typed = second is not None and tokenizer.second_segment
        return Sequences(self, ids, totals, tf.add_n(lengths[:3]) if is_typed else None)

    def pooled(self, sequences: "Sequences") -> tf.Tensor:
        """Returns the vectors that sentence-transformers gives the sequences."""
        states, layout = sequences.states(len(self.layers)), sequences.layout
        sizes = tf.cast(sequences.lengths, tf.float32)[:, None]
        ways = {
            "cls": lambda: tf.gather(states, layout.grid[:, 0]),
            "max": lambda: tf.reduce_max(tf.gather(states, layout.grid), axis=1),
            "mean": lambda: sequences.mean(states),
            "mean_sqrt_len": lambda: sequences.mean(states) * tf.sqrt(sizes),
        }
        vectors = tf.concat([ways[name]() for name in self._poolings], axis=1)
        for weights, activation in self._projections:
            vectors = activated(vectors @ weights["kernel"] + weights["bias"], activation)
        return tf.math.l2_normalize(vectors, axis=1) if self._normalizes else vectors


class Sequences:
    """Packed token ids. Each frozen layer runs once, however many members read its states.

    Args:
        second_starts: Where each sequence's second text begins, if that has a segment of its own.
    """

    def __init__(
        self,
        backbone: Backbone,
        ids: tf.Tensor,
        lengths: tf.Tensor,
        second_starts: tf.Tensor | None = None,
    ) -> None:
        self.backbone, self.ids, self.lengths = backbone, ids, lengths
        self._second_starts, self._states = second_starts, list[tf.Tensor]()
        self.layout = Layout.of(lengths)
        if (distances := backbone.embeddings.get("distances")) is not None:
            self.layout = self.layout.with_distances(distances, backbone.max_tokens)

    def states(self, depth: int) -> tf.Tensor:
        """Returns [tokens, width] after so many of the frozen layers."""
        backbone, states = self.backbone, self._states
        if not states:
            states.append(self._embedded())
        for weights in backbone.layers[len(states) - 1 : depth]:
            states.append(run_layer(states[-1], self.layout, weights, backbone.architecture).states)
        return states[depth]

    def mean(self, states: tf.Tensor) -> tf.Tensor:
        """Pools [tokens, width] to [sequences, width]."""
        sums = tf.math.unsorted_segment_sum(states, self.layout.owners, tf.size(self.lengths))
        return sums / tf.cast(self.lengths, tf.float32)[:, None]

    def _embedded(self) -> tf.Tensor:
        backbone, weights, layout = self.backbone, self.backbone.embeddings, self.layout
        vectors = tf.gather(backbone.table, tf.gather(backbone.rows, self.ids))
        vectors += tf.gather(weights["positions"], layout.positions)
        if "segments" in weights and self._second_starts is None:
            vectors += weights["segments"][0]
        elif "segments" in weights:
            is_second = layout.positions >= tf.gather(self._second_starts, layout.owners)
            vectors += tf.gather(weights["segments"], tf.cast(is_second, tf.int32))
        epsilon = backbone.architecture["epsilon"]
        return normalized(vectors, weights["norm_scale"], weights["norm_bias"], epsilon)


def describe_backbone(
    files: BackboneFiles, texts: Sequence[str], earlier: Sequence[BackboneRecord] = ()
) -> BackboneRecord:
    """Returns the record of an encoder for these training texts. It keeps `earlier` scripts."""
    with loading(f"Cannot load {files.name}", "Give another --embeddings."):
        scripts = list[str]()
        if len(_tokenizer(files).pieces) > _SMALL_TABLE:
            scripts = sorted(set(scripts_of(texts)).union(*(one["scripts"] for one in earlier)))
        backbone = _loaded(files, tuple(scripts))
    sample = tf.constant([texts[place] for place in sample_evenly(len(texts), _MEASURED_TEXTS)])
    marks = len(backbone.opening) + len(backbone.tokenizer.after)
    lengths = (backbone.split(sample).row_lengths().numpy() + marks).tolist()
    return {
        "name": files.name,
        "digest": files.digest,
        "architecture": files.architecture,
        "scripts": scripts,
        "max_tokens": files.max_tokens,
        "mean_tokens": round(statistics.fmean(min(n, files.max_tokens) for n in lengths), 1),
        "cut_share": round(statistics.fmean(n > files.max_tokens for n in lengths), 3),
    }


def backbone_of(record: BackboneRecord) -> Backbone:
    """Loads a stored model's encoder again, from the hub's cache if it is still there."""
    with _LOADING:
        return _loaded(files_of(record), tuple(record["scripts"]))


@functools.lru_cache(2)
def _loaded(files: BackboneFiles, scripts: tuple[str, ...]) -> Backbone:
    with tf.init_scope():
        return Backbone(files, scripts)


@functools.lru_cache(2)
def _frozen_layers(files: BackboneFiles) -> tuple[_Variables, list[_Variables]]:
    """Tasks in other scripts have other word tables, and share these."""
    checkpoint, count = Checkpoint(files), files.architecture["layers"]
    layers = [_frozen(checkpoint.layer(number)) for number in range(count)]
    return _frozen(checkpoint.embeddings(files.max_tokens)), layers


@functools.lru_cache(2)
def _tokenizer(files: BackboneFiles) -> PieceTokenizer:
    return PieceTokenizer(files.json(TOKENIZER))


def _frozen(arrays: Arrays) -> _Variables:
    return {name: tf.Variable(values, trainable=False) for name, values in arrays.items()}
