"""What every member of every kind must do: be fitted, stored and exported, and keep rows apart."""

import math
from typing import Any, NamedTuple

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import SearchSettings, TrainSettings
from casmas_tf.backbone.record import Slice
from casmas_tf.cells.choice import (
    RECURRENT_CELLS,
    REFERENCE_CELLS,
    has_encoder,
    is_network,
    linear_member,
    resolve_cell,
)
from casmas_tf.cells.equations import MOGRIFIER_LSTM
from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.data.sources import Source
from casmas_tf.export import saved_models
from casmas_tf.export.cell_export import cell_servable
from casmas_tf.export.joint import joint_servable
from casmas_tf.export.servability import unservable_parts
from casmas_tf.kinds.registry import KINDS, kind_named, load_data
from casmas_tf.models.tuned import TunedMember
from casmas_tf.planning.space import with_space
from casmas_tf.running import outputs
from casmas_tf.running.model_search import fine_tuning
from casmas_tf.running.model_search.members import fresh, network_step
from casmas_tf.running.task_building import load_model, new_task, searchable_task
from casmas_tf.runs.stored_model import StoredModel
from casmas_tf.training.trainer import Trainer
from tests import pretrained
from tests.backbone.tiny import write_tiny_encoder
from tests.clips import COLOURS, write_captions, write_features
from tests.kinds.language.test_language import write_story
from tests.kinds.reading.samples import write_babi, write_squad
from tests.kinds.seq2seq.words import write_tiny_t5, write_words
from tests.kinds.series import write_series
from tests.kinds.tagging.trips import write_trips
from tests.kinds.text.test_ensemble import sheet
from tests.native import merged

pytestmark = pytest.mark.usefixtures("toy_kind")

CELL, WIDE = "relu,0:tanh", f"{MOGRIFIER_LSTM},0:tanh"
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
    "seq2seq": lambda folder: write_words(folder / "words.tsv", 60),
    "series": lambda folder: write_series(folder / "total.series", lambda inputs: inputs.sum(1)),
}


def language_model(folder):
    task, _ = new_model("language", "gru", folder)
    outputs.save_model(task, folder / "language/export/story/1")
    return folder / "language"


PRETRAINED = {"bert": pretrained.bert, "language_model": language_model}
PRETRAINED["t5"] = lambda folder: write_tiny_t5(folder / "t5")
COMPARING = {"match": True, "similarity": True, "alignment": True}
POOLINGS = [{"pooling": "attention", "tokens": "words+subwords"}, {"pooling": "mean"}]

# A form of data, what learns it, and the classes of its members. A list stands for an ensemble of
# the linear path and of networks with these choices, and "encoder" for one with every member on the
# pretrained encoder.
EACH_CLASS = [
    ("choice", [COMPARING], "WordNetwork LinearMember AddedHead"),
    ("choice", "encoder", "WordNetwork FrozenHead FrozenHead TunedTextMember LinearMember"),
    ("pair", "conv", "PoolingNetwork"),
    ("pair", "bert", "CrossEncoder"),
    ("single", "language_model", "TunedNetwork"),
    ("tagging", [{}], "TaggingNetwork LinearChain"),
    ("tagging", "encoder", "TaggingNetwork FrozenChain TunedChain LinearChain"),
    ("tagging", "language_model", "TunedNetwork"),
    ("spans", [{}], "SpanNetwork LinearSpans"),
    ("spans", "encoder", "SpanNetwork FrozenSpans TunedSpans LinearSpans"),
    ("stories", [{}], "HopNetwork LinearStories"),
    ("stories", "memory_network", "MemoryNetwork"),
    ("stories", "mac", "MacNetwork"),
    ("captions", [{}], "SamplingNetwork KernelPath"),
    ("captions", "rnn", "BeamNetwork"),
    ("captions", [{"cell": WIDE}], "SamplingNetwork KernelPath"),
    ("language", CELL, "LanguageModel"),
    ("seq2seq", CELL, "RecurrentNetwork"),
    ("seq2seq", "transformer", "TransformerNetwork"),
    ("seq2seq", "parallel", "ParallelNetwork"),
    ("seq2seq", "t5", "T5Network"),
    ("series", [{}], "SeriesNetwork LeastSquares"),
]
VARIANTS = {
    "pair": [[COMPARING, *POOLINGS], CELL, *(cell for cell in REFERENCE_CELLS if cell != "conv")],
    "single": [POOLINGS, CELL, "encoder", WIDE, [{"cell": WIDE}]],
    "marked": [[COMPARING, *POOLINGS], CELL, "encoder"],
    "choice": [CELL],
    "tagging": [[{"crf": False, "characters": "cnn"}], "lstm", "conv", "transformer", WIDE],
    "spans": [[{"alignment": False}], "gru", "conv", "transformer", WIDE],
    "stories": ["conv", WIDE],
    "captions": [[{"attention": False}, {"segments": 12}], CELL, "lstm", WIDE],
    "seq2seq": ["lstm", "gru", WIDE],
    "language": [*RECURRENT_CELLS, "transformer", "transformer_xl", WIDE],
}
CASES = [
    *EACH_CLASS,
    *(
        pytest.param((form, cell, ""), marks=pytest.mark.slow)
        for form, cells in VARIANTS.items()
        for cell in cells
    ),
]


def new_model(form, cell, folder):
    """Returns a task with fresh weights, and its settings."""
    path = WRITERS[form](folder) if form in WRITERS else sheet(form, folder)
    flags = {"tasks": path, "run_dir": "unused", "units": 8, "max_tokens": 30, "max_words": 4}
    flags |= {"kind": "language"} if form == "language" else {}
    if cell == "encoder":
        return with_encoder_members(
            SearchSettings(embeddings=write_tiny_encoder(folder / "tiny"), **flags)
        )
    if isinstance(cell, str):
        cell = str(PRETRAINED[cell](folder)) if cell in PRETRAINED else cell
        settings = TrainSettings(cell=cell, **flags)
        data = load_data(Source.parse(str(path)), settings)
        return new_task(data, resolve_cell(cell), settings), settings
    settings = SearchSettings(nodes=2, **flags)
    data = load_data(Source.parse(str(path)), settings)
    space = kind_named(data.kind).model_space([data], with_space(settings, [data]))
    networks = [
        {**member_at(space, picks_near(space, CELL, choices)), "cell": choices.get("cell", CELL)}
        for choices in cell
    ]
    task = searchable_task(data, settings, space.fixed)
    return task.with_members([*networks, linear_member()]), settings


def with_encoder_members(settings):
    data = load_data(Source.parse(settings.tasks[0]), settings)
    kind = kind_named(data.kind)
    space = kind.model_space([data], with_space(settings, [data]))
    on_states = kind.on_states({"cell": CELL, "choices": {}})
    network = member_at(space, picks_near(space, CELL, on_states["choices"]))
    task = searchable_task(data, settings, space.fixed)
    narrow = fine_tuning.recipe([task], Slice(1, (1,), heads=3, feed_forward=10))
    heads = fine_tuning.heads([task], math.inf)["members"]
    return task.with_members([network, *heads, narrow, linear_member()]), settings


def values_of(variables):
    return {name: variable.numpy() for name, variable in variables.items()}


def take_two_steps(step):
    for number in range(2):
        step(tf.constant(number, tf.int64))


def fit(task, settings):
    """Fits a task's only member, and returns its weights from before and after."""
    (member,) = task.members
    before = values_of(member.fitted_variables)
    if not (is_network(member.spec) or isinstance(member, TunedMember)):
        member.fit(task)
    elif task.is_lone:
        trainer = Trainer(task, settings, seed=0)
        take_two_steps(trainer.step)
    else:
        _optimizer, step = network_step(task, settings)
        take_two_steps(step)
    return before, values_of(member.fitted_variables)


def fit_each_member(task, settings):
    """Fits them one by one, as a search does. Returns their model, and what `fit` gave for each."""
    if task.is_lone:
        return task, [fit(task, settings)]
    trials = [fresh(task, spec, settings) for spec in task.specs]
    fits = [fit(trial, settings) for trial in trials]
    task = task.with_members([trial.specs[0] for trial in trials])
    for member, (_, weights) in zip(task.members, fits, strict=True):
        for name, variable in member.fitted_variables.items():
            variable.assign(weights[name])
    return task, fits


def with_added_head(task):
    """Sums fit it, as `tests/kinds/text/test_growing.py` checks."""
    choices = {"features": "words", "slope": 0.9, "shift": 0.0, "trust": 0.5}
    grown = task.with_members([*task.specs, {"cell": "added", "choices": choices, "weight": 1.0}])
    for name, variable in task.variables.items():
        grown.variables[name].assign(variable)
    return grown


def shaken(task):
    """Two steps leave many weights near 0, where a mistake would not show in the answers."""
    generator = np.random.default_rng(0)
    for variable in task.variables.values():
        if variable.dtype.is_floating and variable.trainable:
            variable.assign_add(generator.normal(0, 0.2, variable.shape).astype(np.float32))
    return task


def stored_and_rebuilt(task, settings, path):
    outputs.store_model(task, path, settings)
    return load_model(StoredModel.load(path), task.name, settings)


class Life(NamedTuple):
    """A fitted task, and the export of the model that was rebuilt from its stored file alone."""

    classes: str
    task: Any
    fits: list
    rebuilt: saved_models.Servable
    export: Any
    loaded: Any


def case_name(case):
    form, cell, _ = case
    return f"{form}-{cell if isinstance(cell, str) else 'ensemble'}"


@pytest.fixture(scope="module", params=CASES, ids=case_name)
def life(request, toy_kind, tmp_path_factory):
    (form, cell, classes), folder = request.param, tmp_path_factory.mktemp("life")
    task, settings = new_model(form, cell, folder)
    task, fits = fit_each_member(task, settings)
    task = with_added_head(task) if "AddedHead" in classes else task
    model = stored_and_rebuilt(shaken(task), settings, folder / "model.npz")
    rebuilt = outputs.save_model(model, export := folder / "export/1")
    return Life(classes, task, fits, rebuilt, export, saved_models.load(export))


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


def answer(function, request):
    """A loaded signature takes its inputs by name, and one in memory takes them in order."""
    inputs = {name: tf.constant(values) for name, values in request.items()}
    is_loaded = isinstance(function, tf.types.experimental.ConcreteFunction)
    answers = function(**inputs) if is_loaded else function(*inputs.values())
    return {key: values.numpy() for key, values in answers.items()}


def assert_close(found, expected, where):
    if np.issubdtype(expected.dtype, np.floating):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-5, err_msg=where)
    else:
        assert found.tolist() == expected.tolist(), where


def assert_independent(function, specs, **fixed):
    """The rows of a batch are padded as a server pads them."""
    singles = list(requests(specs, **fixed))
    together = answer(function, merged(singles))
    for row, request in enumerate(singles):
        for key, alone in answer(function, request).items():
            found = together[key][(slice(row, row + 1), *map(slice, alone.shape[1:]))]
            assert_close(found, alone, f"{key} of row {row}")


def test_no_class_of_member_is_left_out():
    offered = set()
    for parts in (kind.model_parts() for kind in KINDS.values()):
        for classes in (*parts.members.values(), *parts.lone_members.values()):
            offered.update(classes if isinstance(classes, tuple) else [classes])
    tested = {name for *_, classes in EACH_CLASS for name in classes.split()}
    assert {member.__name__ for member in offered} == tested


def test_fitting_moves_the_weights_of_each_member(life):
    classes = [type(member).__name__ for member in life.task.members]
    assert not life.classes or classes == life.classes.split()
    for before, after in life.fits:
        floats = {name: values for name, values in after.items() if values.dtype.kind == "f"}
        assert all(np.isfinite(values).all() for values in floats.values())
        assert any(not np.array_equal(values, before.get(name)) for name, values in floats.items())


def test_stored_rebuilt_and_exported_it_gives_the_same_answers(life):
    assert not unservable_parts(life.export)
    fitted = life.task.servable().signatures
    assert set(life.loaded.signatures) == set(fitted)
    for name, function in fitted.items():
        batch = merged(list(requests(function.input_signature)))
        expected, found = answer(function, batch), answer(life.loaded.signatures[name], batch)
        assert set(found) == set(expected)
        for key in expected:
            assert_close(found[key], expected[key], f"{key} of {name}")


def test_every_signature_answers_a_row_as_it_does_alone(life):
    for name, function in life.rebuilt.signatures.items():
        assert_independent(life.loaded.signatures[name], function.input_signature)
    if life.task.description.get("form") == "pair" and has_encoder(life.task.cell):
        for function in cell_servable(life.task.network.encoder.extract()).signatures.values():
            assert_independent(function, function.input_signature)


@pytest.mark.parametrize("form", ["tagging", pytest.param("captions", marks=pytest.mark.slow)])
def test_the_model_of_all_tasks_answers_a_row_as_it_does_alone(form, tmp_path):
    cells = ("gru", "lstm")
    tasks = {cell: shaken(new_model(form, cell, tmp_path)[0]).servable() for cell in cells}
    function = joint_servable(tasks).signatures["serving_default"]
    assert_independent(function, function.input_signature, task=cells)
