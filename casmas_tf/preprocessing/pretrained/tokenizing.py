"""A pretrained transformer's tokenizer, in TensorFlow ops that can be exported.

keras-hub loads the vocabulary. Its rules for finding words are not those that the models were
trained with, so they are written out here as Hugging Face's `tokenizers` has them. A model that was
stored with keras-hub's rules keeps them, through `Tokenizer.former_ids`.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from casmas_tf.extras import import_extra
from casmas_tf.preprocessing.pieces.normalizers import HAN
from casmas_tf.preprocessing.pieces.parts import AROUND, CUT, SPACES
from casmas_tf.preprocessing.pieces.pre_tokenizers import BYTE_PAIR_WORD, PUNCTUATION
from casmas_tf.preprocessing.subwords import without_accents

# Only the tokenizers' TensorFlow path can be exported.
_IN_GRAPH = {"_allow_python_workflow": False}

_CONTROLS = r"[^\t\n\r\P{Cc}]|[\p{Cf}\p{Co}\x{fffd}]"
_LONGEST_WORD = 100  # In characters. WordPiece takes a longer word as unknown.


class Tokenizer:
    """Turns texts into ids. By itself, it serves SentencePiece, whose file holds its own rules.

    Args:
        source: keras-hub's tokenizer.
        settings: The model's `tokenizer_config.json`, if it has one.

    Attributes:
        pieces: What each id stands for.
        before, after: The ids of the special tokens at the ends of a sequence.
        doubles_separator: Whether a pair is `<s> A </s></s> B </s>`, and all one segment.
    """

    strips_accents = False

    def __init__(self, source: Any, settings: Mapping[str, Any]) -> None:
        self._source, self._settings, family = source, settings, type(source).__name__
        self._text = import_extra("tensorflow_text", "pretrained")
        self.pieces = list(source.get_vocabulary())
        start, end = (getattr(source, f"{one}_token_id", None) for one in ("start", "end"))
        self.before: list[int] = [] if family == "T5Tokenizer" or start is None else [start]
        self.after: list[int] = [] if family == "GPT2Tokenizer" or end is None else [end]
        self.doubles_separator = family.endswith(("RobertaTokenizer", "BartTokenizer"))

    @property
    def tables(self) -> list[Any]:
        """What an export must hold, once the tokenizer has been used."""
        kinds = (tf.Module, tf.saved_model.experimental.TrackableResource)
        return [part for part in vars(self._source).values() if isinstance(part, kinds)]

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Composes the texts to NFC. A special token that a text spells out is one token."""
        names = {*self._source.special_tokens, "[UNK]", "<unk>", "<mask>"}
        special = {piece: number for number, piece in enumerate(self.pieces) if piece in names}
        pattern = "|".join(map(re.escape, special)).replace("<mask>", f"[{SPACES}]*<mask>")
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
        parts = _cut_around(self._text.normalize_utf8(texts, "NFC"), pattern)
        bare = tf.strings.regex_replace(parts.values, f"^[{SPACES}]+", "")
        matches = bare[:, None] == tf.constant(list(special))
        ids = self._ids(tf.where(tf.reduce_any(matches, axis=1), "", parts.values))
        spelled = tf.ragged.boolean_mask(
            tf.broadcast_to(list(special.values()), tf.shape(matches)), matches
        )
        return parts.with_values(tf.concat([spelled, ids], axis=1)).merge_dims(1, 2)

    def text_of(self, piece: str) -> str:
        """Returns the text that a piece stands for, with a stray byte as `Subwords` writes it."""
        byte = re.fullmatch("<0x([0-9A-F]{2})>", piece)
        return bytes.fromhex(byte[1]).decode(errors="surrogateescape") if byte else piece

    def former_ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Splits texts as `--tokenizer` 1 and 2 do."""
        return self._source.tokenize(texts)

    def _ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self.former_ids(texts)


class _WordPieces(Tokenizer):
    """BERT's tokenizer."""

    def __init__(self, source: Any, settings: Mapping[str, Any]) -> None:
        super().__init__(source, settings)
        if settings.get("strip_accents") is not None:
            self.strips_accents = settings["strip_accents"]
        elif settings:
            self.strips_accents = source.lowercase
        else:  # keras-hub's presets of uncased models say that they keep accents, but have none.
            has_accents = any(without_accents(piece) != piece for piece in self.pieces)
            self.strips_accents = source.strip_accents or (source.lowercase and not has_accents)
        source.strip_accents |= source.lowercase  # For `former_ids`.
        self._word_pieces = self._text.FastWordpieceTokenizer(
            self.pieces,
            source.suffix_indicator,
            max_bytes_per_word=4 * _LONGEST_WORD + 1,
            token_out_type=tf.int32,
            unknown_token=source.oov_token,
            no_pretokenization=True,
        )

    def _ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        replace = tf.strings.regex_replace
        texts = replace(replace(texts, _CONTROLS, ""), f"[{SPACES}]", " ")
        if self._settings.get("tokenize_chinese_chars", self._source.split_on_cjk):
            texts = replace(texts, HAN, r" \0 ")
        if self.strips_accents:
            texts = replace(self._text.normalize_utf8(texts, "NFD"), r"\p{Mn}", "")
        if self._source.lowercase:  # Letter by letter, so a last sigma has no form of its own.
            texts = tf.strings.lower(replace(texts, "\u03a3", "\u03c3"), encoding="utf-8")
        words = tf.strings.split(replace(texts, PUNCTUATION, r" \0 "))
        is_long = tf.strings.length(words.values, unit="UTF8_CHAR") > _LONGEST_WORD
        ids = self._word_pieces.tokenize(tf.where(is_long, self._source.oov_token, words.values))
        return words.with_values(ids).merge_dims(1, 2)


class _BytePairs(Tokenizer):
    """The tokenizer of GPT-2 and RoBERTa.

    It merges each word anew. keras-hub's cache of words would put the users' words into an export,
    and grow with every request.
    """

    def __init__(self, source: Any, settings: Mapping[str, Any]) -> None:
        super().__init__(source, settings)
        self.pieces.sort(key=source.vocabulary.get)
        source._maybe_initialized_tf()
        source.cache = None
        byte_pairs = import_extra("keras_hub.src.tokenizers.byte_pair_tokenizer", "pretrained")
        self._former_words = byte_pairs.split_strings_for_bpe
        self._bytes = dict(zip(*byte_pairs.bytes_to_unicode()[::-1], strict=True))

    def text_of(self, piece: str) -> str:
        encoded = b"".join(self._bytes.get(letter) or letter.encode() for letter in piece)
        return encoded.decode(errors="surrogateescape")

    def _ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        if self._settings.get("add_prefix_space", self._source.add_prefix_space):
            texts = tf.strings.regex_replace(texts, "^[^ ]", r" \0")
        # The last of several spaces belongs to the next word. The patterns cannot look ahead.
        runs = _cut_around(texts, f"[{SPACES}][^{SPACES}]+")
        words = runs.with_values(_cut_around(runs.values, BYTE_PAIR_WORD))
        return self._merged(words.merge_dims(1, 2), whole=[])

    def former_ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        whole = self._source.unsplittable_tokens or []
        texts = " " + texts if self._source.add_prefix_space else texts
        return self._merged(self._former_words(texts, whole), whole)

    def _merged(self, words: tf.RaggedTensor, whole: list[str]) -> tf.RaggedTensor:
        # Merging fails on an empty batch, hence the further word.
        distinct, places = tf.unique(tf.concat([words.values, ["a"]], axis=0))
        letters = self._source.byte2unicode.lookup(tf.strings.bytes_split(distinct))
        merged = tf.strings.reduce_join(self._source._bpe_merge_tf(letters), 1, separator=" ")
        is_whole = tf.reduce_any(distinct[:, None] == tf.constant(whole, tf.string), axis=1)
        pieces = tf.strings.split(tf.where(is_whole, distinct, merged), " ")
        ids = tf.gather(self._source.token_to_id_map.lookup(pieces), places[:-1])
        return words.with_values(ids).merge_dims(1, 2)


class _Albert(Tokenizer):
    """ALBERT was trained without case or accents, and with no comma joined to a digit."""

    strips_accents = True

    def __init__(self, source: Any, settings: Mapping[str, Any]) -> None:
        super().__init__(source, settings)
        ids = {piece: number for number, piece in enumerate(self.pieces)}

        def parts(piece: str) -> list[str]:
            if not re.search(r"\d,$", piece):
                return [piece]
            stem = piece[:-1]
            cut = max((end for end in range(len(piece)) if stem[:end] in ids), default=len(piece))
            return [piece[:cut], *piece[cut:]]

        self._parts = tf.ragged.constant(
            [[ids[part] for part in parts(piece)] for piece in self.pieces], tf.int32
        )

    def _ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        texts = tf.strings.regex_replace(texts, r"\x00|\p{M}", "")
        return self.former_ids(tf.strings.regex_replace(texts, "``|''", '"'))

    def former_ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        texts = tf.strings.lower(self._text.normalize_utf8(texts, "NFKD"), encoding="utf-8")
        ids = self._source.tokenize(tf.strings.regex_replace(texts, r"\p{Mn}", ""))
        return tf.gather(self._parts, ids).merge_dims(1, 2)


def _cut_around(texts: tf.Tensor, pattern: str) -> tf.RaggedTensor:
    """Returns the matches and what lies between. `regex_split` would stop at a null character."""
    parts = tf.strings.split(tf.strings.regex_replace(texts, pattern, AROUND), CUT)
    return tf.ragged.boolean_mask(parts, parts != "")


def tokenizer_of(preset: str, backbone: Any) -> Tokenizer:
    keras_hub, settings = import_extra("keras_hub", "pretrained"), _settings_of(preset)
    try:
        source = keras_hub.tokenizers.Tokenizer.from_preset(preset, **_IN_GRAPH)
    except (FileNotFoundError, KeyError):
        if not isinstance(backbone, keras_hub.models.BertBackbone):
            raise
        # Google's small BERTs come with nothing but a vocabulary.
        return bert_tokenizer(_path_of(preset, "vocab.txt"), settings)
    if isinstance(source, keras_hub.tokenizers.WordPieceTokenizer):
        return _WordPieces(source, settings)
    if isinstance(source, keras_hub.tokenizers.BytePairTokenizer):
        return _BytePairs(source, settings)
    is_albert = isinstance(source, keras_hub.tokenizers.AlbertTokenizer)
    return (_Albert if is_albert else Tokenizer)(source, settings)


def bert_tokenizer(vocabulary_path: str, settings: Mapping[str, Any]) -> Tokenizer:
    with tf.io.gfile.GFile(vocabulary_path, "rb") as file:
        words = [line.decode() for line in file.read().splitlines()]
    uncased = not any(word.isascii() and word.istitle() and word.isalpha() for word in words)
    tokenizers = import_extra("keras_hub", "pretrained").tokenizers
    return _WordPieces(tokenizers.BertTokenizer(words, lowercase=uncased, **_IN_GRAPH), settings)


def _settings_of(preset: str) -> dict[str, Any]:
    """Reads the settings of a model from Hugging Face. keras-hub passes on only the case."""
    errors = import_extra("huggingface_hub", "pretrained").errors
    if preset.startswith("kaggle://"):
        return {}
    try:
        return dict(json.loads(Path(_path_of(preset, "tokenizer_config.json")).read_bytes()))
    except (FileNotFoundError, errors.EntryNotFoundError):
        return {}


def _path_of(preset: str, file: str) -> str:
    """Returns the path of one of the preset's files, downloading it from a hub if needed."""
    scheme, _, handle = preset.partition("://")
    if scheme == "hf":
        return import_extra("huggingface_hub", "pretrained").hf_hub_download(handle, file)
    if scheme == "kaggle":
        return import_extra("kagglehub", "pretrained").model_download(handle, file)
    return f"{preset}/{file}"
