import pytest

from casmas_tf.features.words import UNKNOWN, Vocabulary, tokenize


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
