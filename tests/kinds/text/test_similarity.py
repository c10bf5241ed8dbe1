"""How near each word is to the other text does not depend on the rows beside it."""

import itertools
import shutil

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import PublishSettings, run_publish
from casmas_tf.kinds.text.answering import Answerer
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.ensemble.words import Lexicon, Words
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.settings import ModelChoice


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([["a", "aa", "aaa"], ["b", "b", "bbb"]], [-1, 0, 0, *[-1] * 8]),
        ([["a", "a"], ["b", "b"], ["b", "bb"]], [-1, 0, -1, -1, -1, 0, -1, 0, 0]),
    ],
)
def test_the_similarity_flag_is_what_it_is_alone(columns, expected):
    """Alone, a partner has padding, whose product is 0, only if its example has a longer text."""
    lexicon = Lexicon({"texts": len(columns), "form": "pair", "max_tokens": 9})
    texts = tf.ragged.constant([list(text) for column in columns for text in column])
    words = Words(Tokens(texts, tf.zeros([texts.nrows(), 2])), lexicon, texts=len(columns))
    vectors = tf.where(tf.gather(words.distinct, words.places) == "a", 1.0, -1.0)[:, None]
    assert words.nearest(vectors).numpy().ravel().tolist() == expected


def test_a_stored_export_whose_similarity_reads_the_padding_is_asked_without_any():
    model = find_model(PublishSettings(model="sick-classifier/2", serving_dir="unused"))
    answerer, words = Answerer(model), ["man", "dog", "is", "no", "sun", "the"]
    pairs = [("A boy is riding a small horse", "A man"), *itertools.combinations(words, 2)]
    questions = list(map(Question, pairs))
    alone = np.concatenate([answerer.ask([one]) for one in questions])
    assert np.abs(answerer.ask(questions) - alone).max() > 1e-3
    np.testing.assert_allclose(next(answerer.outputs(questions)), alone, atol=1e-5)


def test_publishing_such_an_export_mends_it_even_if_it_is_served_already(tmp_path):
    settings = PublishSettings(model="sick-classifier/2", serving_dir=tmp_path)
    stored = find_model(settings)
    shutil.copytree(stored.path, tmp_path / "sick-classifier/1")
    published = [run_publish(settings)["models"]["sick-classifier"] for _ in range(2)]
    assert published == [{"version": 2, "changed": True}, {"version": 2, "changed": False}]
    served = find_model(ModelChoice(model=tmp_path / "sick-classifier/2"))
    pairs = [("A boy is riding a small horse", "A man"), ("man", "dog"), ("no", "sun")]
    alone = np.concatenate([Answerer(stored).ask([Question(pair)]) for pair in pairs])
    np.testing.assert_allclose(Answerer(served).ask(list(map(Question, pairs))), alone, atol=1e-5)


def test_a_damaged_served_copy_of_such_an_export_is_replaced(tmp_path):
    settings = PublishSettings(model="sick-classifier/2", serving_dir=tmp_path)
    served = shutil.copytree(find_model(settings).path, tmp_path / "sick-classifier/1")
    (served / "saved_model.pb").write_bytes(b"damaged")
    assert run_publish(settings)["models"]["sick-classifier"] == {"version": 2, "changed": True}
