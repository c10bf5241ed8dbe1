"""Raw text is split as the training sentences are."""

import unicodedata

import pytest
import tensorflow as tf

from casmas_tf.data.token_rules import Splitter
from casmas_tf.kinds.tagging.data.sentences import Sentence
from casmas_tf.kinds.tagging.token_learning import learn_rules
from casmas_tf.preprocessing.offsets import tokenize


def rules_of(*texts, multiwords=()):
    sentences = [Sentence(tuple(text.split()), (), "", multiwords) for text in texts]
    return {**learn_rules(sentences, 3), "tokenizer": 3}


def split(text, rules):
    tokens = tokenize(tf.constant([text]), rules)
    words = [word.decode() for word in tokens.words.values.numpy()]
    return words, list(zip(tokens.starts.numpy(), tokens.ends.numpy(), strict=True))


@pytest.mark.parametrize(
    ("training", "text", "expected"),
    [
        (
            "d' Angers l' eau aujourd'hui",
            "L\u2019été d'Arles aujourd'hui",
            "L\u2019 été d' Arles aujourd'hui",
        ),
        ("d' un d' eau d'abord", "d'abord d'Arles", "d'abord d' Arles"),
        ("vient -il , Ankara 'da", "Part-il İzmir'da", "Part -il İzmir 'da"),
        ("Mr. Lee said no . C++", "Mr. Bo: C++, no.", "Mr. Bo : C++ , no ."),
        ("@ann #fun http://a.b/c", "@bo: #go https://x.y/z?q", "@bo : #go https://x.y/z?q"),
        ("I don ' t", "Ann's", "Ann ' s"),
        ("it 's Ann 's", "Zoé's 'so'", "Zoé 's ' so '"),
        ("我 在 北京 工作", "他在北京学工作", "他 在 北京 学 工作"),
        ("plain words", "É.U. d'Arles", "É.U. d'Arles"),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_the_training_tokens_decide_and_offsets_index_the_given_text(
    training, text, expected, form
):
    rules, text = rules_of(training, training), unicodedata.normalize(form, text)
    words, offsets = split(text, rules)
    assert words == expected.split() and offsets == Splitter(rules)(text)
    assert [unicodedata.normalize("NFC", text[a:b]) for a, b in offsets] == words


def test_a_written_word_stands_for_its_tokens():
    rules = rules_of("de le pain", "de le vin", multiwords=(("du", ("de", "le")),))
    assert split("or du riz", rules) == (
        ["or", "de", "le", "riz"],
        [(0, 2), (3, 5), (3, 5), (6, 9)],
    )


def test_no_rule_names_a_token_of_a_single_sentence():
    rules = rules_of("Dr. Zed.X Zed.X -zed", "Dr. Who")
    assert rules["whole_tokens"] == ["dr."] and rules["endings"] == []
