import numpy as np
import pytest
import tensorflow as tf

from casmas_tf.backbone.files import find_backbone
from casmas_tf.backbone.model import Backbone
from casmas_tf.backbone.words import MOST_PIECES, WordSequences, word_pieces
from tests.backbone.tiny import LAYERS, MAX_TOKENS, PIECES, WORDS


@pytest.fixture(scope="module")
def backbone(tiny_encoder):
    return Backbone(find_backbone(str(tiny_encoder)), [])


def read(backbone, *sentences):
    words = tf.constant([word for sentence in sentences for word in sentence], tf.string)
    lengths = tf.constant([len(sentence) for sentence in sentences], tf.int32)
    return WordSequences(backbone, word_pieces(backbone, words), lengths)


def states(backbone, *sentences):
    words = read(backbone, *sentences)
    return words.by_word(words.sequences.states(LAYERS)).numpy()


def test_a_word_gets_the_mean_state_of_its_pieces(backbone):
    text = backbone.sequences(backbone.split(tf.constant(["The ox barks"]))).states(LAYERS).numpy()
    expected = [text[1], text[2:4].mean(axis=0), text[4]]
    np.testing.assert_allclose(states(backbone, ["The", "ox", "barks"]), expected, atol=1e-5)


def test_every_word_has_a_piece_and_none_has_many(backbone):
    ids = word_pieces(backbone, tf.constant(["\u200b", "dog", "x" * 50, ""])).to_list()
    assert [len(word) for word in ids] == [1, 1, MOST_PIECES, 1]
    assert [PIECES[word[0]] for word in ids] == ["[UNK]", "dog", "x", "[UNK]"]


@pytest.mark.parametrize("length", [MAX_TOKENS - 2, MAX_TOKENS - 1, 67, 68, 200])
def test_each_word_of_a_long_sentence_is_read_with_context(backbone, length):
    sentence = np.random.default_rng(length).choice(WORDS, length).tolist()
    words = read(backbone, ["dog"], [], sentence)
    sequences = words.sequences
    figures = tf.stack([sequences.ids, sequences.layout.positions], axis=1)
    ids, positions = words.by_word(tf.cast(figures, tf.float32)).numpy().astype(int)[1:].T
    assert [PIECES[piece] for piece in ids] == sentence
    assert max(sequences.lengths) == MAX_TOKENS
    assert positions[4:-4].min() > 4
    assert positions[4:-4].max() < MAX_TOKENS - 5


def test_a_sentence_does_not_depend_on_its_batch(backbone):
    sentences = [["owl", "xyz"] * 30, [], ["cat"]]
    alone = np.concatenate([states(backbone, sentence) for sentence in sentences])
    np.testing.assert_allclose(states(backbone, *sentences), alone, atol=1e-5)
    assert not states(backbone).size


def test_a_words_vector_goes_to_its_pieces(backbone):
    spread = read(backbone, ["ox"], ["the", "cat"]).by_token(tf.constant([[1.0], [2.0], [3.0]]))
    assert spread.numpy().ravel().tolist() == [0, 1, 1, 0, 0, 2, 3, 0]


@pytest.mark.parametrize("asked", [0, 3, 60])
def test_each_window_of_a_long_sentence_begins_with_its_question(backbone, asked):
    sentence = np.random.default_rng(asked).choice(WORDS, 90).tolist()
    pieces = word_pieces(backbone, tf.constant(["dog", *sentence]))
    questions = backbone.split(tf.constant(["cat ?", "? " * asked]))
    words = WordSequences(backbone, pieces, tf.constant([1, 90]), questions)
    ids, lengths = words.sequences.ids, words.sequences.lengths
    own = words.by_word(tf.cast(ids, tf.float32)[:, None]).numpy().astype(int).ravel()
    assert [PIECES[piece] for piece in own] == ["dog", *sentence]
    windows = [" ".join(PIECES[piece] for piece in one) for one in tf.split(ids, lengths)]
    assert windows[0] == "[CLS] cat ? [SEP] dog [SEP]" and max(lengths) == MAX_TOKENS
    assert all(one.startswith(f"[CLS] {'? ' * min(asked, 18)}[SEP]") for one in windows[1:])
