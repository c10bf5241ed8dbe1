import json
import shutil

import pytest

from casmas_tf import SearchSettings, TrainSettings, UserError, run_search, run_train
from casmas_tf.files import replacing
from casmas_tf.runs.folder import RunFolder
from casmas_tf.runs.identity import identity_of
from tests.samples import WHOLE_SEARCH, contents


def search(tasks, folder, **changes):
    return run_search(SearchSettings(tasks=tasks, run_dir=folder, **{**WHOLE_SEARCH, **changes}))


def test_a_finished_run_is_returned_untouched_even_if_its_data_has_moved(
    search_run, pets, tmp_path
):
    before = contents(search_run)
    moved = shutil.copytree(pets, tmp_path / "pets")
    result = search(moved, search_run, checkpoint_seconds=1)
    assert result == json.loads((search_run / "result.json").read_text())
    assert contents(search_run) == before


def test_a_used_folder_is_refused_with_the_difference(search_run, pets, tmp_path):
    before = contents(search_run)
    with pytest.raises(UserError, match="--units=8, not --units=9; it has --seed=0, not --seed=1"):
        search(pets, search_run, units=9, seed=1)
    with pytest.raises(UserError, match="--tasks are pets, not other"):
        search(f"other={pets}", search_run)
    with pytest.raises(UserError, match="made by 'casmas search'"):
        run_train(TrainSettings(tasks=pets, run_dir=search_run, cell="lstm"))
    edited = shutil.copytree(pets, tmp_path / "pets")
    with (edited / "train.tsv").open("a") as file:
        file.write("one more\tdog\tbarks\n")
    with pytest.raises(UserError, match="examples of pets have changed"):
        search(edited, search_run)
    assert contents(search_run) == before


def test_a_run_older_than_a_setting_counts_as_having_its_default(search_run, pets, tmp_path):
    older = shutil.copytree(search_run, tmp_path / "older")
    identity = json.loads((older / "run.json").read_text())
    del identity["settings"]["class_weights"]
    (older / "run.json").write_text(json.dumps(identity))
    assert search(pets, older) == json.loads((older / "result.json").read_text())
    with pytest.raises(UserError, match="it has --class_weights=, not --class_weights=balanced"):
        search(pets, older, class_weights="balanced")


def test_somebody_elses_folder_or_file_is_left_alone(pets, tmp_path):
    (tmp_path / "result.json").write_text("mine")
    with pytest.raises(UserError, match=r"not a casmas run.*result\.json"):
        search(pets, tmp_path)
    with pytest.raises(UserError, match="is a file"):
        search(pets, tmp_path / "result.json")
    with pytest.raises(UserError, match="cannot write"):
        search(pets, tmp_path / "result.json" / "run")
    assert contents(tmp_path) == {tmp_path / "result.json": b"mine"}


def test_two_runs_cannot_share_a_folder_and_a_resume_keeps_the_threads(tmp_path):
    def claim(**options):
        settings = SearchSettings(minutes=1, tasks="a", run_dir=tmp_path, **options)
        return RunFolder(tmp_path).claim(identity_of("search", settings, {}, {}), settings)

    with claim(threads=7), pytest.raises(UserError, match="Another process"), claim():
        pass
    with claim():
        assert "--threads=7\n" in (tmp_path / "settings.flags").read_text()


def test_a_format_from_the_future_is_refused(pets, tmp_path):
    (tmp_path / "run.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match=r"format 2.*Upgrade"):
        search(pets, tmp_path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(UserError, match="No space left"), replacing(path) as scratch:
        scratch.write_text("half of the n")
        raise OSError(28, "No space left on device")
    assert contents(tmp_path) == {path: b"old"}


def test_a_run_of_the_first_release_goes_on_with_its_encoding_and_tokenizer(tmp_path, casmas):
    rows = "".join(f"Очень хороший фильм {n}\t{n % 2}\n" for n in range(30))
    (tmp_path / "a.tsv").write_bytes(f"text\tlabel\n{rows}".encode("cp1251"))
    train = ["train", f"--tasks={tmp_path}/a.tsv", "--cell=conv", "--units=2", "--retrain_epochs=1"]
    train += [f"--run_dir={tmp_path}/run", "--json"]
    first = casmas(*train, "--encoding=cp1252", "--tokenizer=1")
    identity = json.loads((tmp_path / "run/run.json").read_text())
    del identity["settings"]["encoding"], identity["settings"]["tokenizer"]
    (tmp_path / "run/run.json").write_text(json.dumps(identity))
    (tmp_path / "run/result.json").unlink()
    assert casmas(*train) == first
