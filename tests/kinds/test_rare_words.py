"""No model holds a word or a subword of a single row, however often that row repeats it."""

import json

import pytest

from casmas_tf import SearchSettings
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import kind_named, load_data
from casmas_tf.running.task_building import searchable_task
from tests.samples import write_records

NAME = "Zqxjß"
ROWS = {
    "single": lambda text, n: {"text": text, "label": n % 2, "who": text.split()[1]},
    "pair": lambda text, n: {"first": text, "second": text, "label": n % 2},
    "choice": lambda text, n: {"premise": text, "choice1": "so", "choice2": "no", "label": n % 2},
    "tagging": lambda text, n: {"tokens": text.split(), "tags": ["O", "B-PER", "O", "B-PER", "O"]},
    "reading": lambda text, n: {"context": text, "question": f"{text}?", "answer": text.split()[1]},
    "seq2seq": lambda text, n: {"source": text, "target": text.split()[1]},
    "stories": lambda text, n: {
        "context": f"Day {n}.",
        "question": "Who?",
        "answer": text.split()[1],
    },
}


def task_of(folder, form, **flags):
    for split, numbers in {"train": range(40), "dev": range(40, 50), "test": range(50, 60)}.items():
        names = [NAME if n == 0 else ("Ann", "Bob")[n % 2] for n in numbers]
        texts = [f"call {name} or {name} {n}" for name, n in zip(names, numbers, strict=True)]
        if form == "language":
            (folder / f"{split}.txt").write_text("\n".join(texts))
        else:
            write_records(folder / f"{split}.jsonl", map(ROWS[form], texts, numbers))
    flags |= {"categorical_columns": "who"} if form == "single" else {}
    flags |= {"kind": "reading"} if form == "stories" else {}
    settings = SearchSettings(tasks=folder, run_dir="unused", **flags)
    data = load_data(Source.parse(str(folder)), settings)
    return kind_named(data.kind), data, settings


@pytest.mark.parametrize("form", [*ROWS, "language"])
@pytest.mark.parametrize("keep", [False, True])
def test_no_list_of_a_model_has_a_letter_of_the_name_unless_it_is_asked_for(tmp_path, form, keep):
    kind, data, settings = task_of(tmp_path, form, keep_rare_words=keep)
    descriptions = [kind.describe(data, settings)]
    if kind.name == "pairs":
        descriptions.append(searchable_task(data, settings, {}).description)
    for description in descriptions:
        text = json.dumps(description, ensure_ascii=False).lower()
        # Short sources and targets are read letter by letter.
        assert "b" in description["symbols"] if form == "seq2seq" else "ann" in text
        assert ("ß" in text) == keep


def test_what_a_model_holds_of_a_pretrained_encoder_does_not_depend_on_the_name(
    tmp_path, tiny_encoder, monkeypatch
):
    """A large word table is cut down by script. No row of it is ever trained."""
    monkeypatch.setattr("casmas_tf.backbone.model._SMALL_TABLE", 0)
    monkeypatch.setitem(globals(), "NAME", "Жанна")
    _, data, settings = task_of(tmp_path, "single", embeddings=str(tiny_encoder))
    members = [{"cell": cell, "choices": {}, "weight": 1.0} for cell in ("tuned", "frozen")]
    task = searchable_task(data, settings, {}).with_members(members)
    assert task.description["backbone"]["scripts"] == ["Latin"]
    assert "ж" not in json.dumps(task.description, ensure_ascii=False).lower()
    table = task.preprocessor.backbone.table
    (by_piece,) = (one for one in task.servable().weights if table.shape[0] in one.shape)
    assert by_piece is table and not table.trainable


@pytest.mark.parametrize("form", ["single", "pair", "choice", "tagging"])
def test_the_hashed_features_of_a_linear_path_do_not_depend_on_the_name(
    tmp_path, form, monkeypatch
):
    def keys():
        task = searchable_task(*task_of(tmp_path, form)[1:], {})
        task.members[0].fit(task)
        (own,) = (one for name, one in task.variables.items() if name.endswith("/keys"))
        return own.numpy().tolist()

    before = keys()
    monkeypatch.setitem(globals(), "NAME", "Vwkyþ")
    assert keys() == before
