"""Turns texts into the ids that Hugging Face's `tokenizers` gives for their NFC.

They differ only in a "word" of over 8,192 characters, or of 512 bytes under byte pairs, and for a
few characters that are newer than Unicode 14.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.errors import UserError
from casmas_tf.preprocessing.composing import composed
from casmas_tf.preprocessing.pieces.byte_pairs import BytePairs
from casmas_tf.preprocessing.pieces.normalizers import normalizer_steps
from casmas_tf.preprocessing.pieces.parts import (
    AROUND,
    SPACES,
    Model,
    cut,
    row_splits,
    table_of,
    unsupported,
)
from casmas_tf.preprocessing.pieces.pre_tokenizers import pre_tokenizer_steps
from casmas_tf.preprocessing.pieces.unigram import Unigram
from casmas_tf.preprocessing.pieces.word_piece import WordPiece

_MODELS: dict[str, Callable[[Mapping[str, Any]], Model]] = {
    "WordPiece": WordPiece,
    "Unigram": Unigram,
    "BPE": BytePairs,
}


class PieceTokenizer:
    """A pretrained model's tokenizer. It neither truncates nor pads.

    Texts are composed to NFC first, so that canonically equal texts get equal ids. Bytes that are
    not UTF-8 are read as U+FFFD.

    Args:
        definition: The parsed `tokenizer.json`.

    Attributes:
        pieces: What each id stands for.
        unknown: The id of the unknown token.
        before, between, after: The special ids. A model reads `before A after`, or
            `before A between B after`.
        second_segment: The token type of B, and of the `after` behind it.
        tracked: What an export must hold.

    Raises:
        UserError: The definition is incomplete, or has a step that is not supported.
    """

    def __init__(self, definition: Mapping[str, Any]) -> None:
        try:
            with tf.init_scope():
                self._read(definition)
        except UserError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise UserError(
                f"The model's tokenizer.json is incomplete or damaged: {error!r}. "
                "Download the model again, or choose another."
            ) from error
        # One trace serves every shape and every graph, and eager calls too.
        self._traced = tf.function(
            self._ids, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False
        )
        self._traced._omit_frequent_tracing_warning = True  # It counts all tokenizers as one.

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Returns each text's int32 ids, without `before` and `after`."""
        return tf.RaggedTensor.from_row_splits(*self._traced(texts), validate=False)

    def _read(self, definition: Mapping[str, Any]) -> None:
        self._normalizers = normalizer_steps(definition.get("normalizer"))
        self._pre_tokenizers = pre_tokenizer_steps(definition.get("pre_tokenizer"))
        self.before, self.between, self.after, self.second_segment = _template(
            definition.get("post_processor")
        )
        if (kind := _kind_of(definition["model"])) not in _MODELS:
            raise unsupported("the model", kind)
        # `BytePairs` itself does what the pre-tokenizer ByteLevel does to the bytes.
        pre_tokenizer = (definition.get("pre_tokenizer") or {}).get("type")
        if (kind == "BPE") != (pre_tokenizer == "ByteLevel"):
            raise unsupported(f"the model {kind} with the pre-tokenizer", pre_tokenizer)
        self._model = _MODELS[kind](definition["model"])
        self.unknown = self._model.unknown

        added = definition.get("added_tokens", [])
        self._added_ids = [token["id"] for token in added]
        pieces = list(self._model.pieces)
        pieces += [""] * (max(self._added_ids, default=0) + 1 - len(pieces))
        raw: dict[int, Mapping[str, Any]] = {}
        normalized: dict[int, Mapping[str, Any]] = {}
        for place, token in enumerate(added):
            pieces[token["id"]] = content = token["content"]
            if token["normalized"] and self._normalizers:
                content = self._normalized(tf.constant([content])).numpy()[0].decode()
            (normalized if token["normalized"] else raw)[place] = {**token, "content": content}
        self.pieces: Sequence[str] = pieces
        self._raw_tokens = _AddedTokens(raw) if raw else None
        self._normalized_tokens = _AddedTokens(normalized) if normalized else None
        steps: list[Any] = [
            self._model,
            self._raw_tokens,
            self._normalized_tokens,
            *self._normalizers,
        ]
        self.tracked: list[Any] = [step.table for step in steps if hasattr(step, "table")]

    def _normalized(self, texts: tf.Tensor) -> tf.Tensor:
        for step in self._normalizers:
            texts = step(texts)
        return texts

    def _ids(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        count = tf.size(texts)
        texts = composed(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"))
        parts = _Parts(texts, tf.range(count), tf.fill([count], -1))
        if self._raw_tokens:
            parts = self._raw_tokens(parts)
        parts = parts._replace(texts=self._normalized(parts.texts))
        if self._normalized_tokens:
            parts = self._normalized_tokens(parts)
        for step in self._pre_tokenizers or [tf.identity]:  # Cutting also drops empty texts.
            parts = parts.cut_at(step(parts.texts))

        # Each distinct word is cut once. The added tokens follow as further words of one id each.
        words, places = tf.unique(parts.texts)
        owners, ids = self._model(words)
        added = tf.size(words) + tf.range(len(self._added_ids))
        owners = tf.concat([owners, added], axis=0)
        (splits,), ids = tf.raw_ops.RaggedGather(
            params_nested_splits=[row_splits(owners, tf.size(words) + len(self._added_ids))],
            params_dense_values=tf.concat([ids, tf.constant(self._added_ids, tf.int32)], axis=0),
            indices=tf.where(parts.added >= 0, tf.size(words) + parts.added, places),
            OUTPUT_RAGGED_RANK=1,
        )
        return ids, tf.cast(tf.gather(splits, row_splits(parts.rows, count)), tf.int64)


class _Parts(NamedTuple):
    """The parts into which a batch of texts has been cut so far, in order.

    Attributes:
        rows: The row of the batch that each part is from.
        added: Which of the added tokens a part is, or -1. Such a part's text no longer counts.
    """

    texts: tf.Tensor
    rows: tf.Tensor
    added: tf.Tensor

    def cut_at(self, marked: tf.Tensor) -> "_Parts":
        owners, texts = cut(tf.where(self.added >= 0, "?", marked))
        return _Parts(texts, tf.gather(self.rows, owners), tf.gather(self.added, owners))


class _AddedTokens:
    """Finds the tokens that a text spells out, such as `[SEP]`."""

    def __init__(self, tokens: Mapping[int, Mapping[str, Any]]) -> None:
        self._tokens = sorted(tokens.values(), key=lambda token: -len(token["content"]))
        for token in self._tokens:
            if token["single_word"]:
                raise unsupported("a single_word rule for the token", token["content"])
        self.table = table_of((token["content"] for token in tokens.values()), tokens)

    def __call__(self, parts: _Parts) -> _Parts:
        texts = parts.texts
        if stripping := self._pattern("lstrip"):
            texts = tf.strings.regex_replace(texts, f"[{SPACES}]+({stripping})", r"\1")
        if stripping := self._pattern("rstrip"):
            texts = tf.strings.regex_replace(texts, f"({stripping})[{SPACES}]+", r"\1")
        parts = parts.cut_at(tf.strings.regex_replace(texts, self._pattern("content"), AROUND))
        found = self.table.lookup(parts.texts)
        return parts._replace(added=tf.where(parts.added >= 0, parts.added, found))

    def _pattern(self, having: str) -> str:
        return "|".join(re.escape(token["content"]) for token in self._tokens if token[having])


def _kind_of(model: Mapping[str, Any]) -> str:
    """Older files do not name their model."""
    guess = "BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece"
    return model.get("type", guess)


def _template(settings: Mapping[str, Any] | None) -> tuple[list[int], list[int], list[int], int]:
    """Returns the ids before, between and after two texts, and the second text's token type."""
    if settings is None or settings["type"] == "ByteLevel":
        return [], [], [], 1
    if settings["type"] in ("BertProcessing", "RobertaProcessing"):
        start, end, is_bert = settings["cls"][1], settings["sep"][1], "Bert" in settings["type"]
        return [start], [end] if is_bert else [end, end], [end], int(is_bert)
    if settings["type"] != "TemplateProcessing":
        raise unsupported("the post-processor", settings["type"])

    def around_texts(template: Sequence[Mapping[str, Any]]) -> list[list[int]]:
        runs: list[list[int]] = [[]]
        for item in template:
            if "Sequence" in item:
                runs.append([])
            else:
                runs[-1] += settings["special_tokens"][item["SpecialToken"]["id"]]["ids"]
        return runs

    pair = around_texts(settings["pair"])
    texts = [item["Sequence"] for item in settings["pair"] if "Sequence" in item]
    if [text["id"] for text in texts] != ["A", "B"] or pair[::2] != around_texts(
        settings["single"]
    ):
        raise unsupported("the template", settings["pair"])
    return pair[0], pair[1], pair[2], texts[1]["type_id"]
