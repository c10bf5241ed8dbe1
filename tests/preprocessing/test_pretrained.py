import concurrent.futures
import gzip
import shutil
import unicodedata

import numpy as np
import pytest
import tensorflow as tf
import tokenizers

from casmas_tf import UserError
from casmas_tf.backbone.frozen_encoders import encoder_of, load_encoder
from casmas_tf.export import saved_models
from casmas_tf.preprocessing.pretrained import hub_models
from casmas_tf.preprocessing.pretrained.by_word import ByWord
from casmas_tf.preprocessing.pretrained.reader import FrozenReader
from casmas_tf.preprocessing.pretrained.token_table import load_table
from casmas_tf.preprocessing.pretrained.tokenizing import tokenizer_of
from tests import pretrained
from tests.native import natively, ops_of

TEXTS = ["the old dog", "", "Café owls, very quiet and very happy", "the old dog"]
AWKWARD = [
    *("", "  a  b   ", "Café naïve", "Cafe\u0301", "Straße \ufb01ne x²", "ΟΔΟΣ İstanbul"),
    *("10\u00a0000 a\u202fb\u2003c \u00a0 d\u00a0", "a\tb\n\nc\r\nd \n e\n"),
    *("soft\u00adhyphen zero\u200bwidth \ufeffa", "a\x00b\x07c\x85d\u2028e\ufffd"),
    *("中文。日本語がぎ 한국어", "१६७ हिन्दी", "😀👍🏽", "don't I'LL we've", "я" * 60, "x" * 101),
    "[CLS] a[SEP]b [mask] <s> </s>x a  <mask> <unk> <|endoftext|>",
]
LAYERS = {"glove": 1, "elmo": 3, "nnlm": 1, "hub_bert": 2, "t5": 3, "albert": 3, "gpt2": 3}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CASMAS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def reader_of(path):
    return FrozenReader(load_encoder(str(path)), 20, marked=False)


@pytest.mark.parametrize(
    "family",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in ("t5", "gpt2"))) for name in LAYERS],
)
def test_cache_and_export_give_the_states_of_a_text_read_alone(tmp_path, family):
    (tmp_path / "model").mkdir()
    reader = reader_of(getattr(pretrained, family)(tmp_path / "model"))
    alone = np.concatenate([reader([text]).values.flat_values for text in TEXTS])
    assert alone.dtype == np.float16 and alone.shape[1] == LAYERS[family] and alone.any()
    cached = tf.function(reader.prepare(TEXTS))(tf.range(4)).values
    assert cached.row_lengths()[1] == 0
    np.testing.assert_allclose(cached.flat_values, alone, atol=4e-3)

    serve = saved_models.signature(text=tf.TensorSpec([None], tf.string))(
        lambda text: {"states": reader(text).values.flat_values}
    )
    servable = saved_models.Servable({"states": serve}, [], reader.resources)
    saved_models.save(servable, tmp_path / "export", {"requires": reader.encoder.requires}, {})
    shutil.rmtree(tmp_path / "model")
    loaded = saved_models.load(tmp_path / "export")
    assert not [op for op in ops_of(tmp_path / "export") if "Mutable" in op]  # No word cache.
    served = loaded.signatures["states"](text=tf.constant(TEXTS))["states"]
    np.testing.assert_allclose(served, alone, atol=4e-3)
    texts = np.array(list(map(str.encode, TEXTS)), object)
    (answer,) = natively(tmp_path / "export", [("states", {"text": texts})])
    np.testing.assert_allclose(answer["states"], alone, atol=4e-3)


def test_elmo_gives_its_word_layer_twice_and_then_its_two_lstms(tmp_path, monkeypatch):
    monkeypatch.setattr(hub_models, "ELMO", str(pretrained.elmo(tmp_path)))
    encoder = hub_models.from_handle("elmo")
    words, forward, backward = np.swapaxes(encoder.layer_states(encoder.split(["A dog"])), 0, 1)
    np.testing.assert_array_equal(words[:, :512], words[:, 512:])
    np.testing.assert_allclose([forward[1], backward[0]], [words.sum(0)] * 2, atol=1e-6)


def test_albert_reads_a_comma_apart_from_a_digit(tmp_path):
    encoder = load_encoder(str(pretrained.albert(tmp_path)))
    joined, digit, comma = encoder.split(["DÓG7,", "dog7", ","]).to_list()
    assert joined == [*digit, comma[-1]]


def test_a_sentence_is_encoded_once_even_by_two_runs_or_an_interrupted_one(tmp_path, monkeypatch):
    reader, encoded = reader_of(pretrained.glove(tmp_path)), []
    states, texts = (
        reader.encoder.states,
        [f"{a} {b}" for a in pretrained.WORDS for b in ("dog", "cat")],
    )

    def counting(tokens):
        if len(encoded) == 8 and not (tmp_path / "interrupted").exists():
            (tmp_path / "interrupted").touch()
            raise KeyboardInterrupt
        encoded.extend(map(tuple, tokens.to_list()))
        return states(tokens)

    monkeypatch.setattr("casmas_tf.preprocessing.pretrained.reader._TOKENS_A_CALL", 4)
    monkeypatch.setattr(reader.encoder, "states", counting)
    with pytest.raises(KeyboardInterrupt):
        reader.prepare(texts)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        one, other = pool.map(reader.prepare, [texts, [text.upper() for text in texts]])
    assert len(encoded) == len(set(encoded)) == len(texts)
    expected = states(reader.split(texts)).to_list()
    assert one(tf.range(len(texts))).values.to_list() == expected
    assert other(tf.range(len(texts))).values.to_list() == expected


def test_other_weights_under_the_same_name_are_noticed(tmp_path):
    path = pretrained.glove(tmp_path)
    reader = reader_of(path)
    before = reader.prepare(["dog"])([0]).values.to_list()
    path.write_text("dog" + " 1" * 12)
    assert reader_of(path).prepare(["dog"])([0]).values.to_list() == [[[[1.0] * 12]]] != before
    with pytest.raises(UserError, match="no longer has the weights"):
        encoder_of(reader.encoder.record)


def test_a_full_disk_and_a_damaged_cache_are_named(tmp_path, cache, monkeypatch):
    reader, usage = reader_of(pretrained.glove(tmp_path)), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10))
    with pytest.raises(UserError, match=r"need .* free"):
        reader.prepare(TEXTS)
    next(cache.rglob("*.sqlite")).write_bytes(b"something else" * 99)
    with pytest.raises(UserError, match="Remove that file"):
        reader.prepare(TEXTS)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_word_vectors_as_they_are_published(tmp_path, pack):
    text = "\ufeff4 2\r\nApple 1 0 \r\napple 0 1 \r\n. . . 5 5\r\napple 9 9\r\n\r\n"
    (tmp_path / "vectors").write_bytes(pack(text.encode()))
    encoder = load_encoder(str(tmp_path / "vectors"))
    states = encoder.layer_states(encoder.split(["Apple APPLE pear"]))
    assert states.numpy()[:, 0].tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize("content", [b"a 1 2\nb 1\n", b"a 1 2\nb 1 nan\n", b"1 2\na \x00\x9f\x80?"])
def test_a_bad_vector_is_refused_with_its_line(tmp_path, content):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(UserError, match="line 2: expected a word"):
        load_encoder(str(tmp_path / "vectors"))


def test_a_word_vector_that_is_listed_decomposed_is_found_composed(tmp_path):
    (tmp_path / "vectors").write_text("a 1 0\ncafe\u0301 0 1\n", encoding="utf-8")
    encoder = load_encoder(str(tmp_path / "vectors"))
    assert (
        encoder.layer_states(encoder.split(["Café Cafe\u0301"])).numpy().tolist() == [[[0, 1]]] * 2
    )
    assert encoder.as_of(2).split(["Café a"]).to_list() == [[0, 1]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *(f"google-bert/bert-base-{one}" for one in ("uncased", "cased", "multilingual-cased")),
        *("distilbert/distilbert-base-uncased", "FacebookAI/roberta-base", "distilbert/distilgpt2"),
    ],
)
def test_ids_are_those_of_the_published_tokenizer_in_an_export_too(name, tmp_path):
    import huggingface_hub

    try:
        path = huggingface_hub.hf_hub_download(name, "tokenizer.json")
    except OSError as error:
        pytest.skip(f"the model cannot be had: {error}")
    theirs, ours = (
        tokenizers.Tokenizer.from_file(path).compile(),
        tokenizer_of(f"hf://{name}", None),
    )
    composed = [unicodedata.normalize("NFC", text) for text in AWKWARD]
    expected = [list(theirs.encode(text, add_special_tokens=False).ids) for text in composed]
    serve = saved_models.signature(text=tf.TensorSpec([None], tf.string))(
        lambda text: {"ids": ours(text).to_tensor(-1)}
    )
    servable = saved_models.Servable({"ids": serve}, [], {"tables": ours.tables})
    saved_models.save(servable, tmp_path / "export", {"requires": ["tensorflow_text"]}, {})
    texts = np.array(list(map(str.encode, AWKWARD)), object)
    (answer,) = natively(tmp_path / "export", [("ids", {"text": texts})])
    assert [row[row >= 0].tolist() for row in answer["ids"]] == expected


def spelled(encoder, text):
    return [encoder.pieces[number] for number in encoder.split([text])[0]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"do_lower_case": True}, "cafe"),
        ({"do_lower_case": True, "strip_accents": False}, "café"),
        ({"do_lower_case": False}, "Café"),
        ({"do_lower_case": False, "strip_accents": True}, "Cafe"),
    ],
)
def test_bert_strips_accents_as_its_settings_say(tmp_path, settings, expected):
    pieces = ["cafe", "café", "Café", "Cafe"]
    folder = pretrained.bert_tokenizer_files(tmp_path, pieces, **settings)
    tokenizer = tokenizer_of(str(folder), None)
    ids = tokenizer(tf.constant(["Café", "Cafe\u0301"])).to_list()
    assert ids == [[tokenizer.pieces.index(expected)]] * 2


def test_a_stored_encoder_keeps_its_tokens_and_its_own_cached_states(tmp_path):
    new = load_encoder(str(pretrained.bert(tmp_path, "straße", "strasse")))
    old = encoder_of({key: value for key, value in new.record.items() if key != "tokenizer"})
    text = "Straße old\u00a0dog do\u00adg\0 Café[SEP]"
    assert spelled(encoder_of(new.record), text) == ["straße", "old", "dog", "dog", "cafe", "[SEP]"]
    assert spelled(old, text) == ["strasse", "[UNK]", "[UNK]", "[UNK]"]
    before, after = (
        FrozenReader(ByWord(one), 9, marked=False).prepare(["Straße"])([0]).values.to_list()
        for one in (old, new)
    )
    assert before != after


def test_roberta_reads_spaces_and_pairs_as_it_was_trained_to(tmp_path, monkeypatch):
    encoder = load_encoder(str(pretrained.roberta(tmp_path)))
    assert spelled(encoder, "dog   e\u0301 <mask>") == ["dog", "ĠĠ", "ĠÃ©", "<mask>"]
    assert spelled(encoder, "६\0dog") == ["à", "¥", "¬", "Ā", "dog"]
    for own, between in ((encoder, ["</s>"] * 2), (encoder.as_of(2), ["</s>"])):
        monkeypatch.setattr(own, "_layers", lambda ids, mask, segments: ids)
        (ids,), _ = own._read([tf.ragged.constant([[own.pieces.index("dog")]])] * 2)
        assert [own.pieces[number] for number in ids] == ["<s>", "dog", *between, "dog", "</s>"]


def test_a_token_table_spells_words_with_its_own_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("casmas_tf.preprocessing.pretrained.token_table._COMMON_TOKENS", 0)
    lines = ["моск 1", "московский 2", "cafe\u0301 3"]
    (tmp_path / "vectors").write_text("\n".join(lines), encoding="utf-8")
    words = ["московский", "café"]
    assert load_table(str(tmp_path / "vectors")).kept_for(words) == [" московский", " café"]
    assert load_table(str(tmp_path / "vectors"), 2).kept_for(words) == [" моск"]
    table = load_table(str(pretrained.bert(tmp_path, "\u1112", "##\u1161")))
    assert table.kept_for(["cafés", "", "하"]) == [" cafe", "s", " \u1112", "\u1161"]
    table = load_table(str(pretrained.gpt2(tmp_path)))
    assert table.kept_for(["éédog", "ñ"]) == [" é", "é", "dog", " ", "\udcc3", "\udcb1"]
