import unicodedata

import tensorflow as tf
from hypothesis import given, strategies

from casmas_tf.data.words import words_of
from casmas_tf.preprocessing.composing import composed
from casmas_tf.preprocessing.words import tokenize

# Letters with marks in any order, Hangul's parts, singletons, and pairs that must not compose.
AWKWARD = (
    "ae \0\u00e9\u1ec7\u0301\u0302\u0323\u0345\u03b1\u1100\u1161\u11a8\uac00\u212b\u0958\u093c"
)
AWKWARD += "\u0cc6\u0cc2\u0cd5\u304b\u3099\u0344\U000e0100"


def test_every_character_and_its_decomposition_compose_as_in_python():
    letters = (chr(code) for code in range(0x30000) if not 0xD800 <= code < 0xE000)
    letters = [one for one in letters if not unicodedata.is_normalized("NFD", one)]
    texts = [*letters, *(unicodedata.normalize("NFD", one) for one in letters)]
    expected = [unicodedata.normalize("NFC", one).encode() for one in texts]
    assert composed(tf.constant(texts)).numpy().tolist() == expected


@given(strategies.lists(strategies.text(AWKWARD, max_size=8), min_size=5, max_size=20))
def test_any_sequence_composes_as_in_python(texts):
    expected = [unicodedata.normalize("NFC", one).encode() for one in texts]
    assert composed(tf.constant(texts)).numpy().tolist() == expected


def test_both_spellings_give_the_same_words_except_to_an_earlier_tokenizer():
    text = unicodedata.normalize("NFD", "Été, 여름が")
    words = ["été", ",", "여름", "が"]
    assert [one.decode() for one in tokenize([text])[0].numpy()] == words_of(text) == words
    assert tokenize([text], version=2)[0, 0].numpy().decode() == text[:5].lower()
