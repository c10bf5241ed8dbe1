"""`casmas export`, in the real ONNX Runtime and LiteRT."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tokenizers

from casmas_tf import ExportSettings, SearchSettings, UserError, run_export
from casmas_tf.cells.choice import REFERENCE_CELLS, linear_member
from casmas_tf.cells.equations import MOGRIFIER_LSTM
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.cells.spec import CellSpec
from casmas_tf.data.sources import Source
from casmas_tf.export.cards import write_card
from casmas_tf.export.portable import converting
from casmas_tf.export.portable.comparing import Answer, Comparison, compared
from casmas_tf.export.portable.recurrences import cell_contents
from casmas_tf.export.portable.runtime import Runtime, Tokenizer
from casmas_tf.kinds.registry import kind_named, load_data
from casmas_tf.kinds.tagging.model.linear import feature_keys
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.ensemble.space import text_space
from casmas_tf.kinds.text.portable import client as text_client
from casmas_tf.planning.model_lookup import read_card
from casmas_tf.planning.space import with_space
from casmas_tf.preprocessing.words import tokenize
from casmas_tf.products import rebuilding
from casmas_tf.running import outputs
from casmas_tf.running.task_building import searchable_task
from tests import pretrained
from tests.kinds.tagging.trips import write_trips
from tests.kinds.text.test_ensemble import sheet
from tests.portable import AWKWARD, assert_same_answers, assert_same_tags, converted
from tests.samples import contents, load, pet_rows, small_task, solve, write_rows

FORMATS = ["onnx", "litert"]
WITHOUT_TENSORFLOW = """
import runpy, sys
sys.modules.update(tensorflow=None, keras=None, casmas_tf=None)
sys.path.insert(0, sys.argv.pop(1))
runpy.run_module("client", run_name="__main__")
"""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def questions(texts, fields=((),)):
    pool = [*AWKWARD, *(row[0] for row in pet_rows(3, 9))]
    return [
        Question(
            tuple(pool[(n + 3 * k) % len(pool)] for k in range(texts)), fields[n % len(fields)]
        )
        for n in range(len(pool))
    ] + [Question(("",) * texts, fields[0])]


def ensemble(path, *networks, table="", **columns):
    """Returns a fitted linear path beside untrained networks with these choices."""
    data = load(path, **columns)
    sizes = {"units": 8, "nodes": 2, "max_tokens": 12}
    settings = SearchSettings(tasks="a", run_dir="b", token_table=str(table), **sizes)
    space = text_space([data], with_space(settings, [data]))
    linear = searchable_task(data, settings, space.fixed)
    solve(linear)
    members = [member_at(space, picks_near(space, "relu,0:tanh", one)) for one in networks]
    task = linear.with_members([*members, {**linear.specs[0], "weight": 0.1}])
    for name, variable in task.members[-1].fitted_variables.items():
        variable.assign(linear.members[0].fitted_variables[name])
    return task


@pytest.mark.parametrize(
    ("form", "format"),
    [
        *[("single", "litert"), ("choice", "onnx"), ("marked", "litert")],
        *[slow("single", "onnx"), slow("choice", "litert"), slow("marked", "onnx")],
    ],
)
def test_an_ensemble_answers_as_its_saved_model(form, format, tmp_path):
    choices = {
        "single": {"tokens": "words+subwords", "pooling": "attention"},
        "choice": {"tokens": "words+ngrams", "pooling": "max"},
        "marked": {"tokens": "ngrams", "pooling": "mean"},
    }
    task = ensemble(sheet(form, tmp_path), choices[form])
    outputs.save_model(task, tmp_path / "model/1")
    _, model = converted(tmp_path / "model", tmp_path / "out", format)
    assert_same_answers(model, tmp_path / "out", questions(task.description["texts"]))


@pytest.mark.parametrize("family", ["bert", slow("gpt2")])
def test_a_token_table_is_read_alike(family, tmp_path):
    pieces = ["университет"] * (family == "bert")
    table = getattr(pretrained, family)(tmp_path, *pieces)
    task = ensemble(sheet("single", tmp_path), {"table": "frozen"}, table=table)
    splitter, words = task.preprocessor.lexicon.splitters["table_subwords"], ["dóg", "университет"]
    assert set(splitter(tf.constant(words))[0].numpy()) == {0, 1}
    outputs.save_model(task, tmp_path / "model/1")
    _, model = converted(tmp_path / "model", tmp_path / "out", "onnx")
    asked = [*questions(1), *(Question((word,), ()) for word in words)]
    assert_same_answers(model, tmp_path / "out", asked)


@pytest.mark.parametrize("format", FORMATS)
def test_a_linear_regressor_with_further_columns(format, tmp_path):
    rows = [
        (a, str(n % 7), "Ab"[n % 2], str(n % 7 + n % 2 + len(a) / 9))
        for n, (a, _, _) in enumerate(pet_rows(200, 0))
    ]
    path = write_rows(tmp_path / "a.tsv", rows, ("text", "age", "group", "label"))
    task = ensemble(path, numeric_columns=["age"], categorical_columns=["group"])
    outputs.save_model(task, tmp_path / "model/1")
    _, model = converted(tmp_path / "model", tmp_path / "out", format)
    fields = [("2.5", " a"), ("", "B"), ("90", "new")]
    assert_same_answers(model, tmp_path / "out", questions(1, fields))


@pytest.fixture(scope="module")
def gru(gru_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("portable") / "gru [1]"
    return folder, *converted(gru_run, folder, "onnx")


def test_a_runs_model_is_scored_on_its_own_test_split(gru, gru_run):
    folder, result, model = gru
    score = json.loads((gru_run / "result.json").read_text())["tasks"]["pets"]["test"]["accuracy"]
    assert result["converted"]["score"] == result["saved_model"]["score"] == pytest.approx(score)
    assert result["converted"]["bytes"] == sum(map(len, contents(folder).values()))
    assert_same_answers(model, folder, questions(2))


def test_the_client_needs_neither_tensorflow_nor_casmas(gru):
    folder, _, model = gru
    command = [sys.executable, "-B", "-c", WITHOUT_TENSORFLOW, folder, "the dog", "the old cat"]
    answer = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    expected = model.loaded.signatures["serving_default"](first=["the dog"], second=["the old cat"])
    assert answer["label"] == expected["label"][0].numpy().decode()
    found = list(answer["probabilities"].values())
    np.testing.assert_allclose(found, expected["probabilities"][0], atol=1e-5)


def test_hugging_faces_library_reads_the_tokenizer_alike(gru):
    path = gru[0] / "tokenizer.json"
    ours, theirs = Tokenizer(path), tokenizers.Tokenizer.from_file(str(path)).compile()
    for text, expected in zip(AWKWARD, tokenize(AWKWARD).to_list(), strict=True):
        assert [word.encode() for word, _ in ours(text)] == expected
        assert list(theirs.encode(text).ids) == [ours.ids.get(one.decode(), 0) for one in expected]


@pytest.mark.parametrize(("format", "suffix"), [("onnx", "onnx"), ("litert", "tflite")])
def test_a_cells_step_and_sequence(format, suffix, search_run, casmas, tmp_path):
    flags = [f"--model={search_run}", "--part=cell", f"--format={format}", f"--output={tmp_path}"]
    assert f"step.{suffix}" in casmas("export", *flags)
    saved = tf.saved_model.load(str(search_run / "export/pets-cell/1")).signatures
    step, sequence = (Runtime(tmp_path / f"{name}.{suffix}") for name in ("step", "sequence"))
    inputs = np.random.default_rng(0).normal(size=[3, 5, 8]).astype(np.float32)
    given = {"inputs": inputs[:, 0], "state": inputs[:, 1]}
    np.testing.assert_allclose(
        step(given)["next_state"], saved["step"](**given)["state"], atol=1e-5
    )
    lengths = np.array([3, 5, 0], np.int32)
    for rows in [slice(None)] if format == "onnx" else [slice(0, 1), slice(2, 3)]:
        given = {"inputs": inputs[rows], "lengths": lengths[rows]}
        expected = saved["serving_default"](**given)["outputs"]
        np.testing.assert_allclose(sequence(given)["outputs"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("format", "plain"), [("onnx", False), ("litert", False), slow("onnx", True)]
)
def test_a_tagger_of_a_network_and_a_linear_crf(format, plain, tmp_path):
    settings = SearchSettings(tasks="a", run_dir="b", units=8, nodes=2)
    data = load_data(Source.parse(str(write_trips(tmp_path / "trips", plain=plain))), settings)
    kind = kind_named(data.kind)
    space = kind.model_space([data], with_space(settings, [data]))
    task = searchable_task(data, settings, space.fixed)
    task.description.update(splits_clitics=True, word_marks="@", keeps_addresses=True)
    task.description.update(whole_tokens=["mr.", "d'"], multiwords={"du": ["de", "le"]})
    choices = {"characters": "cnn+affixes", "case": True, "crf": not plain}
    network = member_at(space, picks_near(space, "relu,0:tanh", choices))
    assert choices.items() <= network["choices"].items()
    keys = np.unique(feature_keys(task.batch("train", tf.range(20)).inputs))
    task = task.with_members([network, {**linear_member(), "choices": {"features": len(keys)}}])
    for number, (name, variable) in enumerate(task.variables.items()):
        noise = tf.random.stateless_normal(variable.shape, [0, number], stddev=0.3)
        variable.assign(keys if name.endswith("keys") else noise)
    outputs.save_model(task, tmp_path / "model/1")
    _, model = converted(tmp_path / "model", tmp_path / "out", format)
    texts = [*AWKWARD[:-1], "Mila flies from Rome to Oslo.", ["To", "New Oslo"]]
    texts += ["Mr. Zoe\u0301's du d'Oslo @bo http://a.b/c", ["du", "Zoe\u0301"]]
    assert_same_tags(model, tmp_path / "out", texts)


@pytest.mark.parametrize("format", FORMATS)
def test_the_zoos_tagger_in_int8_is_smaller_and_tags_alike(format, tmp_path):
    result, model = converted("snips-tagger", tmp_path, format, int8=True)
    (file,) = tmp_path.glob("model.[ot]*")
    weights = sum(np.prod(one.shape) for one in model.loaded.weights)
    assert file.stat().st_size < 2 * weights and result["weights"] == "int8"
    assert_same_tags(model, tmp_path, ["add this song to my workout playlist"], 0.05)
    assert not result["checked"]["own_rows"] and result["checked"]["answers"] > 200


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_in_int8_a_row_gets_the_same_outputs_in_any_batch(suffix, tmp_path):
    encoder = SharedWeights("gru", units=64, seed=0).encoder("encoder", input_size=64)
    graphs = cell_contents(encoder.extract(), batch=None).graphs
    generator, spreads = np.random.default_rng(0), np.float32([0.1, 1, 30])[:, None, None]
    rows = spreads * generator.normal(size=[3, 4, 64]).astype(np.float32)
    given = {
        "step": {"inputs": rows[:, 0], "state": np.tanh(rows[:, 1])},
        "sequence": {"inputs": rows, "lengths": np.int32([2, 4, 3])},
    }
    for name, cells in {"step": 1, "sequence": 2}.items() if suffix == "onnx" else [("step", 1)]:
        converting.convert(graphs[name], path := tmp_path / f"{name}.{suffix}", int8=True)
        assert path.stat().st_size < 1.5 * cells * 128 * 192
        run = Runtime(path)
        alone = run({key: values[:1] for key, values in given[name].items()})
        for key, values in run(given[name]).items():
            np.testing.assert_allclose(values[:1], alone[key], atol=1e-6)


@pytest.mark.parametrize("format", ["onnx", slow("litert")])
def test_int8_is_checked_on_the_tasks_own_rows(format, tmp_path):
    """No English sentence has a feature of this model. One huge weight rounds the others to 0."""
    generator = np.random.default_rng(0)
    rows = [
        ("".join([*generator.choice([*"山川日月水火木金土人"], 6), "好坏"[n % 2]]), "ab"[n % 2])
        for n in range(100)
    ]
    path = write_rows(tmp_path / "a.tsv", rows, ("text", "label"))
    task = ensemble(path)
    outputs.save_model(task, tmp_path / "model/1")
    result, model = converted(tmp_path / "model", tmp_path / "out", format, int8=True, tasks=path)
    assert result["checked"] == {"own_rows": True, "examples": 100, "answers": 100, "changed": 0}
    client = text_client.Model(tmp_path / "out")
    found = np.array([client.answer([text], (), ()) for text, _ in rows])
    expected = model.loaded.signatures["serving_default"](text=[text for text, _ in rows])
    largest = np.abs(found - expected["probabilities"]).max()
    assert result["largest_difference"] == pytest.approx(largest, abs=1e-6) and largest > 1e-5

    task.members[0].variables["kernel"][0].assign([1e4, -1e4])
    outputs.save_model(task, tmp_path / "model/2")
    with pytest.raises(UserError, match=r"changes \d+ of \d+ answers .* without --int8\.$"):
        converted(tmp_path / "model", tmp_path / "new", format, int8=True, tasks=path)
    assert not (tmp_path / "new").exists()


def test_which_answers_count_as_changed():
    def answers(*own):
        return {place: Answer(label, np.array(number), 10.0) for place, label, number in own}

    before = answers((0, "a", 5.0), (1, "a", 5.0), (2, "a", 5.0), (3, "a", 0.5))
    after = answers((0, "a", 5.5), (1, "a", 7.0), (2, "b", 5.0), (4, "a", 0.5))
    assert compared(before, after, 0.1) == (5, 4, 2.0)
    counts = [(10, 1), (10, 2), (200, 4), (200, 5)]
    assert [Comparison(*one, 0.0).exceeds(0.02) for one in counts] == [False, True, False, True]
    assert compared(before, {**before, **answers((0, "a", np.nan))}, 0.1).exceeds(1.0)


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("cell", REFERENCE_CELLS)
def test_every_reference_cell(cell, format, pets, tmp_path):
    outputs.save_model(small_task(pets, cell)[0], tmp_path / "model/1")
    if (cell, format) == ("transformer", "litert"):
        with pytest.raises(UserError, match="XNNPack"):
            converted(tmp_path / "model", tmp_path / "out", format)
        return
    _, model = converted(tmp_path / "model", tmp_path / "out", format)
    assert_same_answers(model, tmp_path / "out", questions(2))


@pytest.mark.parametrize("format", FORMATS)
def test_a_cell_with_equations(format, pets, tmp_path):
    cell = CellSpec.parse(MOGRIFIER_LSTM.replace("tanh(c)", "norm(c)"))
    outputs.save_model(small_task(pets, cell)[0], tmp_path / "model/1")
    _, model = converted(tmp_path / "model", tmp_path / "out", format)
    assert_same_answers(model, tmp_path / "out", questions(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "msrvtt-captioner"}, "export is for .*, and not for"),
        ({"model": "snips-tagger", "part": "cell"}, "no trained cell by itself"),
        ({"model": "sick-cell", "tasks": "synthetic/logic"}, "a cell by itself has no score"),
    ],
)
def test_what_cannot_be_converted_is_refused(options, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run_export(ExportSettings(output=tmp_path / "new/out", **options))
    assert not list(tmp_path.iterdir())


def test_a_run_whose_data_has_been_spoilt_is_converted_without_a_score(
    gru_run, tmp_path, monkeypatch
):
    spoilt = Source.parse(str(write_rows(tmp_path / "a.tsv", [("1",)], ("other",))))
    monkeypatch.setattr(rebuilding, "own_source", lambda model: spoilt)
    result, _ = converted(gru_run, tmp_path / "out", "litert")
    assert "score" not in result["converted"] and (tmp_path / "out/model.tflite").exists()


def test_a_model_with_a_pretrained_encoder_is_refused(gru_run, tmp_path):
    model = shutil.copytree(gru_run / "export/pets/1", tmp_path / "model/1")
    write_card(model, {**read_card(model), "encoder": {"name": "elmo"}})
    with pytest.raises(UserError, match="holds a pretrained encoder"):
        converted(model, tmp_path / "out", "onnx")
    assert not (tmp_path / "out").exists()


def test_a_failed_conversion_leaves_nothing_behind(gru, gru_run, tmp_path, monkeypatch):
    def failing(graph, path, int8):
        path.write_text("half")
        raise RuntimeError("a.py:1: error: 'tf.Roll' op is unknown\nnote: called from")

    monkeypatch.setattr(converting, "convert", failing)
    before = contents(gru[0])
    for folder in (tmp_path / "new/out", gru[0]):
        with pytest.raises(UserError, match=r"to litert: 'tf.Roll' op is unknown\.$"):
            converted(gru_run, folder, "litert")
    assert not list(tmp_path.iterdir()) and contents(gru[0]) == before


def test_a_folder_with_other_files_is_left_alone(gru_run, tmp_path):
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(UserError, match="holds other files"):
        converted(gru_run, tmp_path, "onnx")
    assert contents(tmp_path) == {tmp_path / "model.json": b"{}"}
