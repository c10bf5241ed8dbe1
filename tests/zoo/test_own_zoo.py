import json
import shutil

import numpy as np
import pytest

import casmas_tf
from casmas_tf.zoo import cards
from casmas_tf.zoo.entries import Entry, Zoo
from tests.samples import contents


@pytest.fixture
def zoo(casmas, tmp_path):
    return lambda *words, status=0: casmas("zoo", *words, f"--zoo={tmp_path}/zoo", status=status)


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(Zoo().get("sick-cell").path, tmp_path / "zoo/mine/1")


def test_an_added_model_answers_as_its_run_and_is_built_again_from_its_card(
    zoo, casmas, gru_run, pets, tmp_path, monkeypatch
):
    told = ["--summary=A <b>pet</b> | model", "--get_data=Ask the keeper."]
    assert "--credit and --terms" in zoo("add", "keeper", f"--model={gru_run}", *told)
    entry = tmp_path / "zoo/keeper/1"
    assert "--tasks=pets=data/train.tsv" in (entry / "recipe.flags").read_text().split()
    assert "<b>" not in (entry / "README.md").read_text()
    assert str(pets).encode() not in b"".join(contents(entry).values())

    monkeypatch.setenv("CASMAS_ZOO", str(tmp_path / "zoo"))
    answers = [
        casmas("predict", f"--model={model}", f"--input={pets}/test.tsv")
        for model in (gru_run, "keeper")
    ]
    assert answers[0] == answers[1]

    monkeypatch.chdir(tmp_path)
    error = zoo("build", "keeper", status=2)
    assert f"not at {tmp_path}/data/train.tsv" in error and "Ask the keeper." in error
    first = contents(entry)
    moved = shutil.copytree(pets, tmp_path / "elsewhere")
    old, new = json.loads(zoo("build", "keeper", f"--data={moved}", "--json"))["entries"]
    assert (old["version"], new["version"]) == ("1", "2") and contents(entry) == first
    for key in ("summary", "scores", "pinned", "recipe", "weights"):
        assert new[key] == old[key]
    assert zoo("verify").count("as pinned") == 2
    assert isinstance(casmas_tf.zoo.load_cell("keeper/1").state_size, int)
    rows = zoo("build", "keeper", f"--data={moved}").splitlines()[1:3]
    assert [row.split()[:2] for row in rows] == [
        ["Before", "keeper/2"],
        ["Built", "keeper/3"],
    ]


def test_an_added_cell_has_the_weights_of_the_runs(zoo, search_run, tmp_path):
    zoo("add", "pets", f"--model={search_run}", "--part=cell")
    with np.load(search_run / "checkpoints/model.npz") as arrays:
        kernel = arrays["weights/shared/encoder/backward/state_kernel"]
    cell = casmas_tf.zoo.load_cell("pets", direction="backward", zoo=tmp_path / "zoo")
    np.testing.assert_array_equal(cell.state_kernel, kernel)
    assert cell.spec == casmas_tf.CellSpec.load(search_run / "cells/pets.json")


def test_cell_takes_names_versions_and_paths_and_ones_own_zoo_comes_first(zoo, tmp_path):
    zoo("add", "enas", "--cell=tanh,0:relu", "--credit=Me")
    zoo("add", "enas", "--cell=relu")
    own = Zoo(tmp_path / "zoo")
    names = ["enas", "enas/1", f"{tmp_path}/zoo/enas", f"{tmp_path}/zoo/enas/1/cell.json", "GRU"]
    assert [str(own.cell(name)) for name in names] == [*["relu", "tanh,0:relu"] * 2, "gru"]
    assert own.get("enas").card["credit"] == "Me"
    assert own.cell("darts-v2").nodes == 9 and Zoo().cell("enas").nodes == 12
    assert "enas/2" in (listed := zoo("list")) and "darts" not in listed


def test_train_records_the_spec_of_a_zoo_name(casmas, pets, tmp_path, monkeypatch):
    def stop(plan, *rest, **options):
        raise casmas_tf.UserError(f"{plan.settings.cell} {plan.settings.baselines[0]}")

    monkeypatch.setattr("casmas_tf.running.driver.run_in_folder", stop)
    flags = ["train", f"--tasks={pets}", f"--run_dir={tmp_path}", "--baselines=darts-v1"]
    specs = " ".join(Zoo().get(name).card["cell"] for name in ("sick-cell", "darts-v1"))
    assert specs in casmas(*flags, "--cell=sick-cell", status=2)
    assert "Did you mean sick-cell" in casmas(*flags, "--cell=sik-cell", status=2)


def test_an_add_that_breaks_off_leaves_nothing(zoo, tmp_path, monkeypatch):
    def full(folder):
        assert (folder / "cell.json").exists() and not Zoo(tmp_path / "zoo").find("new")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cards, "file_digests", full)
    assert "No space left" in zoo("add", "new", "--cell=tanh", status=2)
    assert not list((tmp_path / "zoo").iterdir())


def test_a_changed_byte_in_any_file_is_named(zoo, copied):
    for path, content in contents(copied).items():
        for place in (0, len(content) // 2, len(content) - 1):
            path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
            error = zoo("verify", status=2)
            assert "mine/1: " in error and path.name in error
        path.write_bytes(content)
    (copied / "cell.svg").rename(copied / "other.svg")
    error = zoo("verify", status=2)
    assert "cell.svg is missing" in error and "other.svg is not on the card" in error
    (copied / "card.json").unlink()
    assert "Cannot read" in zoo("verify", status=2)


def test_a_format_from_the_future_is_refused_and_hides_no_other_entry(zoo, copied, capsys):
    zoo("add", "other", "--cell=tanh")
    card = copied / "card.json"
    card.write_text(card.read_text().replace('"format": 1', '"format": 2'))
    for words in (["verify"], ["show", "mine"]):
        assert "has format 2, and this casmas reads format 1. Upgrade" in zoo(*words, status=2)
    assert "other" in zoo("list")


def test_whole_files_with_other_answers_do_not_verify(zoo, copied):
    card = Entry(copied).card
    card["pinned"]["step"]["outputs"]["state"][0][0] += 0.01
    (copied / "card.json").unlink()
    cards.seal(copied, card)
    (copied / ".DS_Store").write_text("Finder")
    assert zoo("verify", status=2).count("mine/1") == 1
    assert "step no longer gives the pinned state" in zoo("verify", "mine", status=2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "must be list or show or add or build or verify"),
        ("show", "Name one entry"),
        ("show nothing", "no zoo entry 'nothing'"),
        ("list", "there is no zoo entry in"),
        ("add a b --cell=tanh", "Name one entry"),
        ("add a", "either --model"),
        ("add lstm --cell=tanh", "cannot name a zoo entry"),
        ("add ../a --cell=tanh", "cannot name a zoo entry"),
        ("add a --cell=tanh,3:relu", "parent of node 1"),
        ("add a --model=nowhere", "no finished casmas run"),
        ("build darts-v1", "spec without weights"),
    ],
)
def test_mistakes(zoo, tmp_path, words, cause):
    assert cause in zoo(*words.split(), status=2)
    assert not list(tmp_path.rglob("a"))
