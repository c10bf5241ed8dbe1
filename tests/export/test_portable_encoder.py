"""`casmas export` of text models whose members share a pretrained encoder."""

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import SearchSettings
from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.export.portable import converting, rounding
from casmas_tf.export.portable.contents import Graph
from casmas_tf.export.portable.runtime import Runtime
from casmas_tf.kinds.text.ensemble.space import text_space
from casmas_tf.planning.space import with_space
from casmas_tf.running import outputs
from casmas_tf.running.task_building import searchable_task
from tests.export.test_portable import questions, slow
from tests.kinds.text.test_ensemble import sheet
from tests.portable import assert_same_answers, converted
from tests.samples import load, pet_rows, write_rows


def on_the_encoder(path, encoder, **columns):
    """Returns every sort of member that reads the encoder, with random weights."""
    data, sizes = load(path, **columns), {"units": 8, "nodes": 2, "max_tokens": 12}
    settings = SearchSettings(tasks="a", run_dir="b", embeddings=str(encoder), **sizes)
    space = text_space([data], with_space(settings, [data]))
    sorts = [("frozen", {"all_layers": True}), ("frozen", {"random_features": 8})]
    sorts += [("tuned", {"frozen_layers": 1, "heads": 3}), ("tuned", {"pairs": "apart"})]
    members = [{"cell": cell, "choices": choices, "weight": 1.0} for cell, choices in sorts]
    network = member_at(space, picks_near(space, "relu,0:tanh", {"tokens": "states"}))
    task = searchable_task(data, settings, space.fixed).with_members([network, *members])
    for number, variable in enumerate(task.variables.values()):
        variable.assign(tf.random.stateless_normal(variable.shape, [0, number], stddev=0.25))
    return task


@pytest.mark.parametrize(
    ("form", "format"),
    [("choice", "onnx"), slow("columns", "litert"), slow("pair", "onnx")],
)
def test_every_member_answers_as_in_the_saved_model(form, format, tiny_encoder, tmp_path):
    columns, fields = {}, [()]
    if form == "columns":
        rows = [(a, str(n % 7), c) for n, (a, _, c) in enumerate(pet_rows(60, 0))]
        path = write_rows(tmp_path / "a.tsv", rows, ("text", "age", "label"))
        columns, fields = {"numeric_columns": ["age"]}, [("2.5",), ("",)]
    else:
        path = sheet(form, tmp_path, 60)
    task = on_the_encoder(path, tiny_encoder, **columns)
    outputs.save_model(task, tmp_path / "model/1")
    _, model = converted(tmp_path / "model", tmp_path / "out", format)
    # Some states are rounded to half precision, which now and then goes the other way.
    asked = questions(task.description["texts"], fields)
    assert_same_answers(model, tmp_path / "out", asked, tolerance=2e-4)


def test_a_word_table_and_a_tuned_kernel_take_less_than_a_byte_a_weight(tmp_path, monkeypatch):
    monkeypatch.setattr(rounding, "_HUGE_TABLE", 100_000)
    generator = np.random.default_rng(0)
    table = generator.normal(size=[500, 256]) * np.geomspace(1e-3, 1, 500)[:, None]
    frozen, change = generator.normal(size=[2, 256, 256])
    weights = [tf.Variable(one, dtype="float32") for one in (table, frozen, frozen + change / 20)]

    def function(given):
        products = {f"kernel_{n}": given["rows"] @ weights[n] for n in (1, 2)}
        return {"words": tf.gather(weights[0], given["ids"]), **products}

    inputs = {"ids": tf.TensorSpec([None], tf.int32), "rows": tf.TensorSpec([None, 256])}
    converting.convert(Graph(function, inputs), path := tmp_path / "model.onnx", int8=True)
    assert path.stat().st_size < 0.75 * table.size + 1.5 * frozen.size
    found = Runtime(path)({"ids": np.arange(500, dtype="i4"), "rows": np.eye(256, dtype="f4")})
    assert ((found["words"] - table).std(axis=1) < 0.1 * table.std(axis=1)).all()
    for number in (1, 2):
        assert (found[f"kernel_{number}"] - weights[number].numpy()).std() < 0.012
