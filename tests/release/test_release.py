"""Holds the present code to the two promises of every release.

1. A program that was written against a release keeps working.
2. The files that users stored with a release open whole.

Each folder beside this file holds one release, as `record.py` recorded it. The present code may add
to what is recorded there, but may not remove or change it, apart from what `CHANGED` lists. If a
test fails, change the code and not the record. The tests are in one file so that they can share the
few runs that they train.
"""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from casmas_tf.runs.stored_model import StoredModel
from tests.release import interface, stored
from tests.samples import write_rows

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob(f"*/{stored.ARCHIVE}"))
# These keys must stay, but their values may change: the version, hashes of newly written files,
# and sentences for people to read.
FREE_VALUES = {"casmas", "digest", "checksums", "detail", "note", "not_run", "skipped", "title"}
# These differ from one machine to the next, or with each op that an export gains.
FREE_VALUES |= {"latency_ms", "bytes", "largest_difference"}
# What was changed on purpose, as patterns of what `losses` says. CHANGELOG.md has each of them.
CHANGED = (
    r"Settings\.means_cell is gone$",
    r"/embeddings(/default)? was 'learned', and is now 'auto'$",
    # A threshold must now be proved, and the recorded runs have too few rows for most.
    r"review[/.]thresholds(/\d+/|\[\]\.)(threshold|answered|accuracy) (is gone|was )",
    r"^/result/tasks/pets/weights was 1029, and is now 1057$",  # With the frozen word vectors.
    r"/keep_rows(/default)? was 20, and is now 0$",
    r"/tokenizer(/default)? was 2, and is now 3$",
    r"/notes was \[\], and is now \['\d+ of the \d+ test examples are training [^']*'\]$",
)
# The flags by which CHANGELOG.md says that a new run does what a release's did.
UPGRADE_STEPS = {
    "inspect clips": " --data_version=1",
    "extend a search": " --data_version=1",
    "extend a continual run": " --data_version=1",
    "train a tagger": " --data_version=1 --keep_rare_words --nocalibrate",
    "add a version to a zoo": " --keep_rare_words",
    "convert a search again": " --keep_rare_words",
    "publish beside an earlier publication": " --keep_rare_words",
}


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text(encoding="utf-8"))


def each(file, section):
    """Returns a test case for each entry in a section of each release's JSON file."""
    return [
        pytest.param(release, name, entry, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, entry in recorded(release, file)[section].items()
    ]


def needs_missing_java(key):
    """Without Java there is no METEOR, and the mean of the caption scores is another number."""
    return key.endswith(("meteor", "mean", "java")) and not shutil.which("java")


def losses(released, present, path="", *, tolerance=0.0):
    """Lists what `released` holds and `present` does not. New keys in `present` are allowed."""
    if isinstance(released, dict) and isinstance(present, dict):
        for key in (key for key in released if not needs_missing_java(key)):
            if key not in present:
                yield from unintended(f"{path}/{key} is gone")
            elif not (tolerance and key in FREE_VALUES):
                yield from losses(released[key], present[key], f"{path}/{key}", tolerance=tolerance)
    elif isinstance(released, list) and isinstance(present, list) and len(released) == len(present):
        for index, pair in enumerate(zip(released, present, strict=True)):
            yield from losses(*pair, f"{path}/{index}", tolerance=tolerance)
    else:
        rounded = isinstance(released, float)
        if present != (pytest.approx(released, tolerance, tolerance) if rounded else released):
            yield from unintended(f"{path} was {released!r}, and is now {present!r}")


def unintended(loss):
    return [] if any(re.search(pattern, loss) for pattern in CHANGED) else [loss]


def changed_answers(released, present):
    """Another CPU rounds differently, and a short training carries that to the fifth digit."""
    return list(losses(released, present, tolerance=1e-3))


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return {one: stored.unpack(one, tmp_path_factory.mktemp("release")) for one in RELEASES}


@pytest.fixture(scope="module")
def answers_so_far():
    return {}


@pytest.fixture
def answer(casmas, unpacked, answers_so_far):
    """Gives the present code's answer to a recorded question, which it asks only once."""

    def ask(release, name):
        if (release, name) not in answers_so_far:
            question = recorded(release, "answers")["questions"][name]
            command = question["command"] + UPGRADE_STEPS.get(name, "")
            answers_so_far[release, name] = stored.ask(
                casmas, unpacked[release], command, question["files"]
            )
        return answers_so_far[release, name]

    return ask


@pytest.mark.parametrize(("release", "name", "released"), each("answers", "questions"))
def test_stored_files_give_the_released_answer(answer, release, name, released):
    present = {"command": released["command"], **answer(release, name)}
    assert changed_answers(released, present) == []


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_keras_files_and_zoo_layers_give_the_released_outputs(unpacked, release):
    released = recorded(release, "answers")["keras_outputs"]
    assert changed_answers(released, stored.keras_outputs(unpacked[release])) == []


@pytest.mark.parametrize(("release", "command", "released"), each("interface", "flags"))
def test_every_released_flag_keeps_its_default(casmas, release, command, released):
    present = interface.describe_flags(command, casmas(command, "--helpfull"))
    assert list(losses(released, present)) == []


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_every_released_name_keeps_its_parameters(release):
    released, present = recorded(release, "interface")["names"], interface.describe_names()
    assert list(losses(released, present)) == []
    newly_required = [
        f"{name}({parameter})"
        for name in released
        for parameter, entry in present.get(name, {}).items()
        if parameter not in (*released[name], "*", "**") and "default" not in entry
    ]
    assert newly_required == []


@pytest.mark.parametrize(("release", "command", "released"), each("interface", "result_keys"))
def test_every_released_result_key_is_still_there(answer, release, command, released):
    questions = recorded(release, "answers")["questions"]
    own = [name for name, question in questions.items() if question["command"].startswith(command)]
    present = {
        key for name in own for key in interface.result_keys(answer(release, name)["result"])
    }
    gone = {key for key in released if not needs_missing_java(key)} - present
    assert [loss for key in gone for loss in unintended(f"{key} is gone")] == []


@pytest.mark.parametrize(("release", "name", "released"), each("interface", "exports"))
def test_new_exports_keep_the_released_signatures(answer, unpacked, release, name, released):
    answer(release, released["question"])
    present = interface.describe_signatures(unpacked[release] / released["path"])
    assert list(losses(released["signatures"], present)) == []


@pytest.mark.parametrize(
    "command",
    [
        "search --flagfile=runs/search/settings.flags --run_dir=runs/search --tasks=data/pets",
        "continual --from_run=runs/search --tasks=data/fruit --run_dir=new",
    ],
)
def test_a_setting_from_a_later_version_is_named(casmas, tmp_path, monkeypatch, command):
    monkeypatch.chdir(stored.unpack(RELEASES[0], tmp_path))
    identity = json.loads(Path("runs/search/run.json").read_text())
    identity["settings"]["future_flag"] = 1
    Path("runs/search/run.json").write_text(json.dumps(identity))
    error = casmas(*command.split(), status=2)
    assert "--future_flag" in error and "Upgrade casmas" in error


def test_a_stored_onnx_export_still_answers_as_its_run(tmp_path):
    release = Path(__file__).with_name("0.2.0")
    folder = stored.unpack(release, tmp_path)
    texts = (folder / "data/new.tsv").read_text().splitlines()[1].split("\t")[:2]
    command = [sys.executable, folder / "onnx/client.py", *texts]
    answer = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    released = recorded(release, "answers")["questions"]["predict with a search"]["result"][0]
    assert changed_answers(answer, released) == []


def test_an_earlier_runs_rows_are_recognised(casmas, tmp_path, monkeypatch):
    """That run has no hashes, so they are made from its data."""
    monkeypatch.chdir(stored.unpack(Path(__file__).with_name("0.2.0"), tmp_path))
    memory = StoredModel.load(path := Path("runs/trips/checkpoints/model.npz"))
    moved = dataclasses.replace(memory.tasks["trips"], source="trips=data/trips.conll")
    dataclasses.replace(memory, tasks={"trips": moved}).save(path)
    Path("grown.conll").write_text(Path("data/trips.conll").read_text() + "\nHello O\n")
    printed = casmas("evaluate", "--model=runs/trips", "--tasks=trips=grown.conll", "--json")
    tested = json.loads(Path("runs/trips/result.json").read_text())["tasks"]["trips"]["examples"]
    assert json.loads(printed)["tasks"]["trips"]["examples"] == {"test": tested["test"] + 1}


def test_a_run_that_kept_rows_takes_a_class_without_its_data(casmas, tmp_path, monkeypatch):
    monkeypatch.chdir(stored.unpack(Path(__file__).with_name("0.2.0"), tmp_path))
    rows = [(f"no opinion on volume {number} yet", "unsure") for number in range(40)]
    write_rows(Path("unsure.tsv"), rows, ("text", "label"))

    def answers(run, sheet):
        flags = [f"--model={run}", "--task=books", f"--input={sheet}", "--output=answers.jsonl"]
        casmas("predict", *flags)
        lines = Path("answers.jsonl").read_text().splitlines()
        Path("answers.jsonl").unlink()
        return [json.loads(line)["label"] for line in lines]

    flags = ["--from_run=runs/added", "--add_to=books", "--tasks=books=unsure.tsv"]
    assert "--update=books" in casmas(
        "continual", *flags, "--class_weights=balanced", "--run_dir=new", status=2
    )
    casmas("continual", *flags, "--run_dir=new")
    assert set(answers("new", "unsure.tsv")) == {"unsure"}
    before, after = (answers(run, "data/books/test.tsv") for run in ("runs/added", "new"))
    assert len(set(before)) == 2 and after == before


PUBLISH, ZOO_ADD, EXPORT = "publish --serving_dir=new", "zoo add a --zoo=new", "export --output=new"


def test_an_earlier_model_is_not_handed_on_by_default(casmas, tmp_path, monkeypatch):
    monkeypatch.chdir(stored.unpack(Path(__file__).with_name("0.2.0"), tmp_path))
    shutil.copytree("runs/trips/export/trips", "copied")
    words, rows = "may hold words of single training rows", "holds training rows"
    for model, reason, commands in (
        ("runs/trips", words, (PUBLISH, ZOO_ADD, EXPORT)),
        ("copied", words, (PUBLISH, EXPORT)),
        ("runs/added", words, (f"{PUBLISH} --name=joint",)),
        ("runs/clips", rows, (PUBLISH, ZOO_ADD)),
    ):
        for command in commands:
            error = " ".join(casmas(*command.split(), f"--model={model}", status=2).split())
            assert reason in error and "Train it again" in error and "--keep_rare_words" in error
    assert not Path("new").exists()


@pytest.mark.parametrize(
    "command",
    [
        f"{PUBLISH} --model=runs/clips --keep_rare_words",
        f"{ZOO_ADD} --model=runs/clips --keep_rare_words",
        f"{PUBLISH} --model=trips-model --zoo=zoo",
    ],
)
def test_the_flag_or_a_zoo_lets_an_earlier_model_through(casmas, tmp_path, monkeypatch, command):
    monkeypatch.chdir(stored.unpack(Path(__file__).with_name("0.2.0"), tmp_path))
    casmas(*command.split())
    assert list(Path("new").glob("*/1/saved_model.pb"))


def test_only_a_model_that_was_asked_to_keep_rare_words_passes(casmas, answer, unpacked, tmp_path):
    release = Path(__file__).with_name("0.2.0")
    publish = ("publish", f"--serving_dir={tmp_path}")
    answer(release, "train a tagger")
    casmas(*publish, f"--model={unpacked[release] / 'new/names'}")
    answer(release, "resume a search")
    resumed = f"--model={unpacked[release] / 'runs/stopped-search'}"
    assert "--keep_rare_words" in casmas(*publish, resumed, status=2)
