"""Checks a conversion in the real runtime against its SavedModel."""

import dataclasses

import numpy as np

from casmas_tf import ExportSettings, run_export
from casmas_tf.kinds.tagging import answering as tagging
from casmas_tf.kinds.tagging.portable import client as tagging_client
from casmas_tf.kinds.text.answering import Answerer
from casmas_tf.kinds.text.portable import client as text_client
from casmas_tf.planning.model_lookup import find_model

AWKWARD = [
    "",
    " \t",
    "dog",
    "The [[old cat]] isn\u2019t here, the CAFÉ owl isn't: U.S. 3,000.5 AT&T well-known...",
    "\uff24\uff4f\uff47\uff3c\u200bΦΩΣ İz ǅ 猫が寝る ที่นี่ \U0001f415\u0301 [UNK] ²",
    "the cafe\u0301 owl\0dog \u1112\u1161\u11ab",
    "x" * 90 + " é" * 3 + "é" * 70,
    "the small dog " * 30 + "[[quiet cat]] " + "very old " * 20,
]


def converted(model, folder, format, **options):
    """Returns the result of `casmas export`, and the SavedModel that it has read."""
    settings = ExportSettings(model=model, output=folder, format=format, **options)
    return run_export(settings), find_model(settings)


def assert_same_answers(model, folder, questions, tolerance=2e-5):
    """Each question is a request of its own, as it is for the client."""
    stand_in = dataclasses.replace(model, client=text_client.Model(folder))
    expected, found = (
        np.concatenate([next(Answerer(own).outputs([one])) for one in questions])
        for own in (model, stand_in)
    )
    assert np.ptp(expected, axis=0).max() > 1e-3
    np.testing.assert_allclose(found, expected, atol=tolerance)


def assert_same_tags(model, folder, texts, tolerance=3e-4):
    client = tagging_client.Model(folder)
    for text, expected in zip(texts, tagging.tagged(model, texts), strict=True):
        found = client(text)
        confidences = [
            [span.pop("confidence") for span in one["spans"]] for one in (found, expected)
        ]
        assert found == expected
        np.testing.assert_allclose(*confidences, atol=tolerance)
