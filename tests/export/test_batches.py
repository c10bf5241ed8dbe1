"""A row's answer does not depend on the rows beside it, or on how a server pads them."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import PublishSettings, SearchSettings, TrainSettings
from casmas_tf.cells.choice import (
    RECURRENT_CELLS,
    REFERENCE_CELLS,
    STORY_NETWORKS,
    linear_member,
    resolve_cell,
)
from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.data.sources import Source
from casmas_tf.export.cell_export import cell_servable
from casmas_tf.export.joint import joint_servable
from casmas_tf.kinds.registry import kind_named, load_data
from casmas_tf.kinds.text.answering import Answerer
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.ensemble.words import Lexicon, Words
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.planning.space import with_space
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.running.task_building import new_task, searchable_task
from tests.clips import COLOURS, write_captions, write_features
from tests.kinds.language.test_language import write_story
from tests.kinds.reading.samples import write_babi, write_squad
from tests.kinds.tagging.trips import write_trips
from tests.kinds.text.test_ensemble import sheet
from tests.native import merged

CELL = "relu,0:tanh"
TEXTS = [
    "dog",
    "Where is Mary?",
    "the [[old]] cat",
    "",
    "Mary went to the attic. Ann lives in Kalo Bay, they say. " * 4,
    "cat",
    "owl",
    "猫 Zürich-7.",
]


def clips(folder):
    colours = {f"c{number}": list(COLOURS)[number % 3] for number in range(30)}
    write_captions(folder / "captions.json", {n: [f"a {own} ball"] for n, own in colours.items()})
    write_features(folder / "features", {n: [COLOURS[own]] * 5 for n, own in colours.items()})
    return folder


WRITERS = {
    "tagging": write_trips,
    "spans": lambda folder: write_squad(folder, count=10),
    "stories": lambda folder: write_babi(folder, [1], count=20),
    "language": lambda folder: write_story(folder / "story.txt", 200),
    "captions": clips,
}


def random_task(form, cell, folder):
    """Without a `cell`, it is an ensemble of the linear path and networks with these choices."""
    path = WRITERS[form](folder) if form in WRITERS else sheet(form, folder)
    flags = {"tasks": path, "run_dir": "unused", "units": 4, "max_tokens": 30, "max_words": 4}
    flags |= {"kind": "language"} if form == "language" else {}
    if isinstance(cell, str):
        settings = TrainSettings(cell=cell, **flags)
        data = load_data(Source.parse(str(path)), settings)
        task = new_task(data, resolve_cell(cell), settings)
    else:
        settings = SearchSettings(nodes=2, **flags)
        data = load_data(Source.parse(str(path)), settings)
        space = kind_named(data.kind).model_space([data], with_space(settings, [data]))
        members = [member_at(space, picks_near(space, CELL, choices)) for choices in cell]
        task = searchable_task(data, settings, space.fixed)
        task = task.with_members([*members, linear_member()])
    generator = np.random.default_rng(0)
    for variable in task.variables.values():
        if variable.dtype.is_floating and variable.trainable:
            variable.assign_add(generator.normal(0, 0.2, variable.shape).astype(np.float32))
    return task


def requests(specs, **fixed):
    """Yields requests of one row each, which differ in their lengths."""
    generator = np.random.default_rng(0)
    for row in range(len(TEXTS)):
        request, steps = {}, 1 + 5 * row % 9
        for place, spec in enumerate(specs):
            shape = [1, *(size or steps for size in spec.shape[1:])]
            if spec.name == "lengths":
                request[spec.name] = np.array([steps], np.int32)
            elif spec.name == "entities":  # The caller pads these.
                request[spec.name] = np.array([["Kalo Bay"[: 8 * (row % 2)], ""]], object)
            elif spec.dtype == tf.string:
                own = fixed.get(spec.name, TEXTS)
                texts = [own[(row + place + at) % len(own)] for at in range(np.prod(shape))]
                request[spec.name] = np.array(texts, object).reshape(shape)
            else:
                request[spec.name] = generator.normal(size=shape).astype(np.float32)
        yield request


def assert_independent(function, **fixed):
    singles = list(requests(function.input_signature, **fixed))
    together, *alone = (
        function(*map(tf.constant, one.values())) for one in [merged(singles), *singles]
    )
    for row, answer in enumerate(alone):
        for key, own in answer.items():
            found = together[key].numpy()[(slice(row, row + 1), *map(slice, own.shape[1:]))]
            if own.dtype.is_floating:
                np.testing.assert_allclose(found, own, 1e-4, 1e-5, err_msg=f"{key} of row {row}")
            else:
                assert found.tolist() == own.numpy().tolist(), (key, row)


def slow(form, *cells):
    return [pytest.param(form, cell, marks=pytest.mark.slow) for cell in cells]


COMPARING = {"match": True, "similarity": True, "alignment": True}
POOLINGS = [{"pooling": "attention", "tokens": "words+subwords"}, {"pooling": "mean"}]


@pytest.mark.parametrize(
    ("form", "cell"),
    [
        *[("choice", [COMPARING]), ("tagging", [{}]), ("captions", [{}]), ("language", CELL)],
        *slow("pair", [COMPARING, *POOLINGS], CELL, *REFERENCE_CELLS),
        *slow("single", POOLINGS, CELL),
        *slow("marked", [COMPARING, *POOLINGS], CELL),
        *slow("choice", CELL),
        *slow("tagging", [{"crf": False, "characters": "cnn"}], "lstm", "conv", "transformer"),
        *slow("spans", [{}, {"alignment": False}], "gru", "conv", "transformer"),
        *slow("stories", [{}], *STORY_NETWORKS, "conv"),
        *slow("captions", [{"attention": False}, {"segments": 12}], CELL, "lstm"),
        *slow("language", *RECURRENT_CELLS, "transformer", "transformer_xl"),
    ],
)
def test_every_signature_answers_a_row_as_it_does_alone(form, cell, tmp_path):
    task = random_task(form, cell, tmp_path)
    signatures = dict(task.servable().signatures)
    if form == "pair":
        alone = cell_servable(task.network.encoder.extract())
        signatures |= {f"cell/{name}": one for name, one in alone.signatures.items()}
    for function in signatures.values():
        assert_independent(function)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["tagging", "captions"])
def test_the_model_of_all_tasks_answers_a_row_as_it_does_alone(form, tmp_path):
    tasks = {name: random_task(form, name, tmp_path).servable() for name in ("gru", "lstm")}
    assert_independent(joint_servable(tasks).signatures["serving_default"], task=list(tasks))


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
