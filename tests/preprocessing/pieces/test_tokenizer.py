import base64
import functools
import itertools
import json
import random
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import tensorflow as tf
import tokenizers
from sentencepiece import sentencepiece_model_pb2

from casmas_tf.errors import UserError
from casmas_tf.export.cards import write_card
from casmas_tf.export.servability import unservable_parts
from casmas_tf.preprocessing.pieces.tokenizer import PieceTokenizer
from tests.native import natively

SENTENCES = [
    "",
    " \t\r\n",
    "I can't find my card!!!  It's 12.50 $ (unbelievably).",
    "Crème brûlée, İstanbul, Straße, Tiếng Việt",
    "ΟΔΟΣ οδός. Привет, ёжик",
    "مرحبًا بالعالم שָׁלוֹם नमस्ते दुनिया",
    "한국어 문장 ｶﾞｷﾞ 日本語のテキスト ﬁ ½ 👩‍👩‍👧 🦉🦉",
    "房间很干净。。。。哈哈哈哈哈服务也不错" * 20,
    "ภาษาไทยไม่มีช่องว่างระหว่างคำ" * 12,
    "a" * 100 + " " + "a" * 101,
    "<s>a</s>  <mask> b<mask><unk> <UNK>[SEP][sep] [MASK]<pad> <end>  a",
]
FRAGMENTS = [
    *"aaabbbccAB  \n\r\t\0'!.#▁éÉΣς好哈가🦉",
    *"\u0301\u0323\u200d\xa0\xad\x85\u3000\ufffd\u0600\u0d3b\u08e2\xaa\ufb01\uff41\uf900\u212b",
    *("'s", "ab", "abc", "<s>", "<mask>", "<unk>", "<UNK>", "<end>", "\r\n"),
]
SPECIAL = ["<s>", "</s>", "<unk>", "<mask>", "<end>"]
BERT = {
    "type": "BertNormalizer",
    "clean_text": True,
    "handle_chinese_chars": True,
    "strip_accents": None,
    "lowercase": True,
}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}


def texts(count=300):
    chance = random.Random(0)
    mixed = ["".join(chance.choices(FRAGMENTS, k=chance.randrange(14))) for _ in range(count)]
    return [*SENTENCES, *mixed, *("".join(chance.choices("abc好", k=400)) for _ in range(5))]


def made_up_pieces():
    words = ["".join(word) for n in (2, 3, 4) for word in itertools.product("abc", repeat=n)]
    return [*"abcABeéÉfi'!.σς好哈\u1100\u1161\u0301\u0d3b", *random.Random(0).sample(words, 40)]


def definition(model, pre_tokenizer, normalizer=None):
    added = [
        {
            "id": number,
            "content": token,
            "special": True,
            "single_word": False,
            "lstrip": token == "<mask>",
            "rstrip": token == "<end>",
            "normalized": token == "<unk>",
        }
        for number, token in enumerate(SPECIAL)
    ]
    return {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "post_processor": {"type": "BertProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]},
        "decoder": None,
        "model": model,
    }


def word_piece(**normalizer):
    pieces = [*SPECIAL, *made_up_pieces(), *(f"##{piece}" for piece in made_up_pieces()[::2])]
    model = {
        "type": "WordPiece",
        "unk_token": "<unk>",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {piece: number for number, piece in enumerate(pieces)},
    }
    return definition(model, {"type": "BertPreTokenizer"}, BERT | normalizer)


def unigram(*, splits_at_whitespace=True):
    rules = sentencepiece.SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_model_proto()
    charsmap = sentencepiece_model_pb2.ModelProto.FromString(rules).normalizer_spec
    encoded = base64.b64encode(charsmap.precompiled_charsmap).decode()
    normalizer = {"type": "Precompiled", "precompiled_charsmap": encoded}
    pieces = [*made_up_pieces(), "▁", "▁a", "▁ab", "🦉好"]
    chance = random.Random(0)  # There are few different scores, so many paths tie.
    scored = [[piece, -chance.randrange(4, 12) / 2] for piece in pieces]
    model = {"type": "Unigram", "unk_id": 2, "vocab": [[name, 0.0] for name in SPECIAL] + scored}
    if splits_at_whitespace:
        steps = [{"type": "WhitespaceSplit"}, METASPACE]
        return definition(model, {"type": "Sequence", "pretokenizers": steps}, normalizer)
    strip = {"type": "Strip", "strip_left": False, "strip_right": True}
    squeeze = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"}
    steps = [normalizer, strip, squeeze]
    return definition(model, METASPACE, {"type": "Sequence", "normalizers": steps})


def byte_pairs(**pre_tokenizer):
    merges = ["a a", "Ġ a", "b c", "a b", "aa a", "Ġ Ġ", "' s", "ab c", "Ġa bc", "Ã ©", "aa aa"]
    letters = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    pieces = [*SPECIAL, *letters, *(merge.replace(" ", "") for merge in merges)]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges}
    return definition(model, BYTE_LEVEL | pre_tokenizer)


DEFINITIONS = {
    "uncased": word_piece,
    "cased": functools.partial(word_piece, lowercase=False),
    "accented": functools.partial(word_piece, strip_accents=False, handle_chinese_chars=False),
    "unigram": unigram,
    "metaspace": functools.partial(unigram, splits_at_whitespace=False),
    "bytes": byte_pairs,
    "prefixed": functools.partial(byte_pairs, add_prefix_space=True),
}
each_model = pytest.mark.parametrize("name", ["uncased", "unigram", "bytes"])


@functools.cache
def ours(name):
    return PieceTokenizer(DEFINITIONS[name]())


def theirs(definition):
    whole = definition | {"truncation": None, "padding": None}
    return tokenizers.Tokenizer.from_str(json.dumps(whole)).compile()


def expected_ids(reference, texts):
    composed = (unicodedata.normalize("NFC", text) for text in texts)
    return [list(reference.encode(text, add_special_tokens=False).ids) for text in composed]


def ids_of(tokenizer, texts):
    return tokenizer(tf.constant(texts, tf.string)).to_list()


def assert_same_pair(tokenizer, reference):
    first, second = ids_of(tokenizer, ["a b", "c"])
    start = [*tokenizer.before, *first, *tokenizer.between]
    end = [*second, *tokenizer.after]
    pair = reference.encode(("a b", "c"))
    assert start + end == list(pair.ids)
    assert [0] * len(start) + [tokenizer.second_segment] * len(end) == list(pair.type_ids)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_ids_are_those_of_tokenizers(name):
    assert ids_of(ours(name), texts()) == expected_ids(theirs(DEFINITIONS[name]()), texts())


@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_ids_are_those_of_the_published_tokenizer(name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download(f"sentence-transformers/{name}", "tokenizer.json")
    except OSError as error:
        pytest.skip(f"the model cannot be had: {error}")
    published = json.loads(Path(path).read_bytes())
    tokenizer, reference = PieceTokenizer(published), theirs(published)
    assert ids_of(tokenizer, texts()) == expected_ids(reference, texts())
    assert tokenizer.pieces[tokenizer.unknown] in ("[UNK]", "<unk>")
    assert_same_pair(tokenizer, reference)


@pytest.mark.parametrize("kind", ["BertProcessing", "RobertaProcessing"])
def test_a_pair_gets_the_special_tokens_of_its_family(kind):
    changed = byte_pairs()
    changed["post_processor"] |= {"type": kind}
    if kind == "RobertaProcessing":
        changed["post_processor"] |= {"trim_offsets": True, "add_prefix_space": False}
    assert_same_pair(PieceTokenizer(changed), theirs(changed))


@each_model
def test_a_row_does_not_depend_on_its_batch(name):
    alone = [ids_of(ours(name), [text])[0] for text in texts(30)]
    assert alone == ids_of(ours(name), texts(30))


@pytest.mark.parametrize("name", ["cased", "unigram", "bytes"])
def test_canonically_equal_texts_get_equal_ids(name):
    decomposed = [unicodedata.normalize("NFD", text) for text in texts()]
    assert ids_of(ours(name), decomposed) == ids_of(ours(name), texts())


@each_model
def test_odd_batches(name):
    assert ids_of(ours(name), []) == []
    assert ids_of(ours(name), ["", ""]) == [[], []]
    assert ids_of(ours(name), [b"a\xffb\xfe"]) == ids_of(ours(name), ["a\ufffdb\ufffd"])


@pytest.mark.parametrize("name", ["unigram", "bytes"])
def test_a_word_that_is_divided_for_its_length_loses_nothing(name):
    (ids,) = ids_of(ours(name), ["a" * 9000])
    assert "".join(ours(name).pieces[number] for number in ids).lstrip("▁") == "a" * 9000


def test_an_export_runs_on_the_cpp_loader(tmp_path):
    names, model = ["uncased", "unigram", "bytes"], tf.Module()
    model.tables = [ours(name).tracked for name in names]
    serve = tf.function(
        lambda text: {name: ours(name)(text).to_tensor(-1) for name in names}, autograph=False
    )
    signature = serve.get_concrete_function(tf.TensorSpec([None], tf.string, name="text"))
    tf.saved_model.save(model, str(tmp_path), signatures=signature)
    write_card(tmp_path, {})
    assert not unservable_parts(tmp_path)
    batches = [texts(30), [""], []]
    requests = [{"text": np.array(list(map(str.encode, batch)), object)} for batch in batches]
    answers = natively(tmp_path, [("serving_default", request) for request in requests])
    for (batch, answer), name in itertools.product(zip(batches, answers, strict=True), names):
        assert [row[row >= 0].tolist() for row in answer[name]] == ids_of(ours(name), batch)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"normalizer": {"type": "NFKD"}}, "the normalizer 'NFKD'"),
        ({"pre_tokenizer": {"type": "Digits"}}, "the pre-tokenizer 'Digits'"),
        ({"pre_tokenizer": BYTE_LEVEL}, "WordPiece with the pre-tokenizer 'ByteLevel'"),
        ({"pre_tokenizer": METASPACE | {"prepend_scheme": "first"}}, "prepend_scheme 'first'"),
        ({"post_processor": {"type": "Other"}}, "the post-processor 'Other'"),
        ({"model": {"type": "WordLevel"}}, "the model 'WordLevel'"),
        ({"model": {"type": "Unigram", "unk_id": 0, "byte_fallback": True}}, "byte_fallback"),
        ({"model": {"type": "WordPiece"}}, "incomplete or damaged.*vocab"),
    ],
)
def test_what_cannot_be_run_is_named(change, message):
    with pytest.raises(UserError, match=message):
        PieceTokenizer(word_piece() | change)
