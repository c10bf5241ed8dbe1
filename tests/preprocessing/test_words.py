import pytest
from hypothesis import given, strategies

from casmas_tf.data.words import words_of
from casmas_tf.preprocessing.words import UNKNOWN, Vocabulary, tokenize


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("The dog isn't here.", "the dog is n't here ."),
        ("The dog is n't here . ", "the dog is n't here ."),
        ("The dog isn\u2019t here.", "the dog is n't here ."),
        ("CAFÉ\u00a0Ölçü\tnaïve\n2,5", "café ölçü naïve 2 , 5"),
        ("猫が好き", "猫 が 好 き"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("  ", ""),
    ],
)
def test_tokens(text, tokens):
    assert [token.decode() for token in tokenize([text]).to_list()[0]] == tokens.split()


def test_a_vocabulary_keeps_the_most_frequent_words_and_cuts_long_texts():
    vocabulary = Vocabulary.learn(["c b a z z z", "a b", "a"], size=2, max_tokens=3)
    assert vocabulary.words == ("a", "b")
    assert vocabulary(["B c A a", ""]).to_list() == [[2, UNKNOWN, 1], []]


def test_unspaced_scripts_and_full_width_letters_in_each_version():
    text = "กินข้าว ខ្មែរ\u200bလူ ດີ \uff21\uff22\uff11"
    pieces = ["กิ", "น", "ข้", "า", "ว", "ខ្", "មែ", "រ", "လူ", "ດີ", "ab1"]
    assert [one.decode() for one in tokenize([text])[0].numpy()] == pieces
    assert tokenize([text], version=1)[0].numpy()[0].decode() == "กินข้าว"


@given(
    strategies.text("aZn't\u2019é́ ,\t\u200b\uff21\uff0c漢のカกิ1_", max_size=20),
    strategies.sampled_from([1, 2]),
)
def test_python_splits_as_tensorflow_does(text, version):
    in_graph = tokenize([text], version=version)[0].numpy()
    assert words_of(text, version) == [one.decode() for one in in_graph]
