import dataclasses
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from casmas_tf import SearchSettings
from casmas_tf.cli.commands import COMMANDS
from casmas_tf.cli.flag_help import is_required
from casmas_tf.runs.flagfiles import parse_flags, to_settings
from tests.samples import pet_rows, write_order_task, write_rows


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_only_the_commands_flags_and_imports_no_tensorflow(command):
    code = (
        "import sys; from casmas_tf.cli.main import main\n"
        f"assert main(['{command}', '--helpfull']) == 0 and 'tensorflow' not in sys.modules"
    )
    text = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert ("--search_rounds=" in text) == (command in ("search", "continual", "tune"))
    assert ("--input=" in text) == (command in ("predict", "explain", "suggest"))


@pytest.mark.parametrize("command", COMMANDS)
def test_the_short_help_fits_a_screen_and_its_example_is_a_valid_command(command, casmas):
    lines, own = casmas(command, "--help").splitlines(), COMMANDS[command]
    shown = {line.split()[0].partition("=")[0] for line in lines if line.startswith("  --")}
    assert len(lines) <= 50 and max(map(len, lines)) <= 110 and len(shown) <= 12
    fields = dataclasses.fields(own.settings)
    assert {f"--{field.name}" for field in fields if is_required(field)} <= shown
    flags = parse_flags(command, own.settings, shlex.split(own.example), own.positional)
    assert isinstance(to_settings(own.settings, flags), own.settings)


def test_the_full_help_has_every_flag_once_under_its_topic_and_kind(casmas):
    text = casmas("search", "--helpfull")
    shown = re.findall(r"^  --(\w+)", text, re.MULTILINE)
    assert sorted(shown) == sorted([*SearchSettings.flag_names(), "json", "verbose", "flagfile"])
    (section,) = (part for part in text.split("\n\n") if "  --max_frames" in part)
    assert section.startswith("Tokens and frames, for captions:")


def test_the_overview_groups_the_commands(casmas):
    everyday, deployment, research = re.split(r"\n\w+:\n", casmas("--help"))[1:]
    assert "  search " in everyday and "  publish " in deployment and "  reproduce " in research


def test_a_run_ends_with_a_few_lines_to_act_on(model_run, casmas):
    text = casmas("search", f"--flagfile={model_run}/settings.flags")
    headline, *lines = text.split("\n\n")[-1].splitlines()
    rows = dict(re.split(" {3,}", line) for line in lines)
    assert headline.startswith("order: ") and "95% interval" in rows.pop("Test accuracy")
    assert list(rows) == ["Baselines", "Model", "Size", "Latency", "Report", "Next"]
    assert rows["Baselines"].startswith("linear ") and float(rows["Latency"].split()[0]) > 0
    assert rows["Next"] == f"casmas predict --model={model_run} --input=FILE"


def test_a_trained_cell_has_a_latency_too(lstm_run, casmas):
    assert " ms for one example" in casmas("train", f"--flagfile={lstm_run}/settings.flags")


def test_evaluate_names_an_ensembles_members_and_no_cell(model_run, once, casmas):
    text = casmas("evaluate", f"--model={model_run}", f"--tasks={once('order', write_order_task)}")
    assert re.search(r"^Model +\d networks? and the linear path$", text, re.MULTILINE)
    assert "Cell" not in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serach {task}", "Did you mean search"),
        ("search", "--tasks is required"),
        ("search --tasks=nowhere", "no file or folder 'nowhere'"),
        ("search {task} --unit=3", "Did you mean --units"),
        ("search {task} --cell=lstm", "no flag --cell"),
        ("search {task} --units=many", "--units"),
        ("search {task} --units=0", "--units must be at least 1"),
        ("search {task} --dropout=1", "--dropout must be at least 0 and below 1"),
        ("search {task} --learning_rate=nan", "--learning_rate must be a finite number"),
        ("search {task} --class_weights=woofs:2", "no class 'woofs'"),
        ("search {task} stray", "Unexpected argument 'stray'"),
        ("search {task} --flagfile=missing.flags", "missing.flags"),
        ("search {task} --label_column=lable", "no column 'lable'"),
        ("search {task},pets=synthetic/logic", "two tasks called pets"),
        ("search {task} --strategy=darts", "reinforce or random or evolution"),
        ("search {task} --strategy=evolution --cells_per_update=1", "size of a tournament"),
        ("search {task} --task_weights=1,2", "each of the 1 --tasks"),
        ("search {task} --task_weights=0", "a number above 0"),
        ("search {task} --standardize_rewards --cells_per_update=1", "to have a spread"),
        ("search {task} --transfer_table", "needs --transfer_to"),
        ("search --tasks=synthetic/logic --transfer_to=x=synthetic/logic", "new to the search"),
        ("search {task} --transfer_to=pets=synthetic/logic", "both have a task called pets"),
        ("search {task} --baselines=lsmt", "Did you mean lstm"),
        ("search {task} --baselines=tanh,0:relu", "needs quotes of its own"),
        ("train {task},synthetic/logic --cell=gru", "takes one"),
        ("tune {task} --tune=dropuot", "Did you mean dropout"),
        ("tune {task} --tune=unit_cost", "but not 'unit_cost'"),
        ("tune {task} --tune=units=64:32", "a lower and a higher value"),
        ("tune {task} --tune=learning_rate=0:1", "--learning_rate must be above 0"),
        ("tune {task} --units=8 --dropout=0 --learning_rate=0.1", "Nothing is left to tune"),
        ("tune {task} --method=l2", "needs a sequence"),
        ("tune {task},synthetic/logic --cell=lstm", "--cell is for a single task"),
        ("search --tasks=one_class.tsv", "only one class"),
        ("search --tasks=empty.tsv", "no labelled pairs"),
        ("continual", "--tasks is required"),
        ("continual {task} --method=ewc", "--method must be exact or penalty or l2 or none"),
        ("continual {task},pets=synthetic/logic", "two tasks called pets"),
        ("continual {task},pets-cell=synthetic/logic", "both be exported to export/pets-cell"),
        ("continual {task},Pets=synthetic/logic", "both be exported to export/Pets"),
        ("continual {task},one_class.tsv", "only one class"),
        ("continual {task} --update=pets", "--update needs --from_run"),
        ("continual {task} --from_run=nowhere", "no casmas run in 'nowhere'"),
        ("continual {task} --cells=.", "no cell for pets"),
        ("continual {task} --rescore_cell=latest", "needs another --method"),
        ("train {task}", "--cell is required"),
        ("train {task} --cell=tanh,2:relu", "parent of node 1"),
        ("train {task} --cell=missing.json", "missing.json"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(
    casmas, pets, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "one_class.tsv", [("a", "b", "yes")] * 9)
    write_rows(tmp_path / "empty.tsv", [])
    words = [word.format(task=f"--tasks={pets}") for word in arguments.split()]
    assert cause in casmas(*words, "--run_dir=run", status=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_flagfile_is_read_and_later_flags_win(casmas, pets, tmp_path, encoding):
    lines = f"--tasks={pets} \r\n# A comment\r\n\r\n  --max_tokens=3\r\n--json\r\n"
    (tmp_path / "a.flags").write_bytes(lines.encode(encoding))
    result = json.loads(casmas("inspect", f"--flagfile={tmp_path}/a.flags", "--max_tokens=4"))
    assert result["tasks"]["pets"]["max_tokens"] == 4


def test_inspect(casmas, tmp_path):
    rows = [(f"one two {n}", "a", "yes" if n % 2 else "no\x1b[2J") for n in range(40)]
    path = write_rows(tmp_path / "mine.tsv", [*rows, ("a", "b", "-")])
    result = json.loads(casmas("inspect", f"--tasks={path}", "--json", "--max_tokens=2"))
    task = result["tasks"]["mine"]
    assert (result["format"], task["examples"]) == (1, {"train": 33, "validation": 3, "test": 4})
    assert task["lengths"]["first"] == {"mean": 3, "longest": 3, "cut": 33, "lost": 1 / 3}
    text = casmas("inspect", f"--tasks={path},synthetic/logic")
    for part in ("first = sentence1", "1 with no label (line 42)", "16 (48%)", "logic (synthetic)"):
        assert part in text
    assert "\x1b" not in text


def test_evaluate_repeats_the_runs_test_score(casmas, search_run, gru_run, pets):
    for run, tasks in ((search_run, pets), (gru_run, f"pets={pets}/train.tsv")):
        stored = json.loads((run / "result.json").read_text())["tasks"]["pets"]
        scored = json.loads(casmas("evaluate", f"--model={run}", f"--tasks={tasks}", "--json"))
        for key in ("test", "test_interval", "majority"):
            assert scored["tasks"]["pets"][key] == stored[key]


def test_evaluate_scores_every_row_of_a_new_file(casmas, search_run, tmp_path):
    path = write_rows(tmp_path / "new.tsv", [("old cat", "the dog", "BARKS")] * 7)
    model = f"--model={search_run}/export/pets"
    assert "100.0 (95% interval 64.6 to 100.0, 7 examples" in casmas(
        "evaluate", model, f"--tasks={path}"
    )
    write_rows(path, [("old cat", "the cow", "moos")])
    task = json.loads(casmas("evaluate", model, f"--tasks={path}", "--json"))["tasks"]["new"]
    assert task["test"]["accuracy"] == 0 and task["new_classes"]["labels"] == {"moos": 1}


def test_predict_answers_every_row_in_order(casmas, lstm_run, tmp_path):
    rows = pet_rows(300, seed=9)
    path = write_rows(tmp_path / "in.tsv", [row[:2] for row in rows] + [("dog", "")], ("a", "b"))
    arguments = ["predict", f"--model={lstm_run}", "--task=pets", f"--input={path}"]
    assert "--first_column" in casmas(*arguments, status=2)
    printed = casmas(*arguments, "--first_column=a", "--second_column=b")
    answers = [json.loads(line) for line in printed.splitlines()]
    assert len(answers) == 301
    assert sum(answer["label"] == row[2] for answer, row in zip(answers, rows, strict=False)) > 285
    for answer in answers:
        assert answer["label"] == max(answer["probabilities"], key=answer["probabilities"].get)
        assert sum(answer["probabilities"].values()) == pytest.approx(1, abs=1e-5)


def test_a_model_that_cannot_be_used_is_explained(casmas, search_run, pets, tmp_path):
    def error(model, *flags):
        return casmas("predict", f"--model={model}", f"--input={pets}/dev.tsv", *flags, status=2)

    assert "there is no folder" in error(tmp_path / "nowhere")
    assert "no model made by casmas" in error(pets)
    assert "a cell by itself" in error(search_run / "export/pets-cell")
    assert "(pets), but is 'sick'" in error(search_run, "--task=sick")
    copy = shutil.copytree(search_run, tmp_path / "copy")
    graph = copy / "export/pets/1/saved_model.pb"
    graph.write_bytes(graph.read_bytes()[:999])
    assert "is damaged" in error(copy)
    (copy / "result.json").unlink()
    assert "has not finished" in error(copy)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="it needs /dev/full")
def test_a_full_disk_behind_stdout_is_one_line():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "casmas_tf", "zoo", "list"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "casmas: error: Cannot write the output: No space left on device.\n"
