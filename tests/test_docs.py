import functools
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import casmas_tf
from casmas_tf.cli.commands import COMMANDS
from casmas_tf.runs.flagfiles import define_flags, parse_flags, to_settings
from casmas_tf.settings import flag_text
from casmas_tf.settings.uses import Use
from casmas_tf.zoo import load_cell
from tests import clips
from tests.kinds.reading.samples import write_babi, write_squad
from tests.kinds.seq2seq.words import write_words
from tests.kinds.tagging.trips import write_trips
from tests.manual import ROOT, blocks, commands, flags_page, run_python
from tests.samples import SMALL_SEARCH, SOUNDS, pet_rows, write_rows
from tests.tickets import tickets

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
# These record how figures were measured, on the full data.
RECORDS = ("docs/results.md",)
TRAINING = ("search", "continual", "train", "tune")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user's working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CASMAS_CACHE", str(tmp_path / "cache"))
    write_rows(tmp_path / "pairs.tsv", pet_rows(3, 0))
    return tmp_path


def with_a_run(home, search_run, name):
    """The search, as if its task had been called so."""
    run = shutil.copytree(search_run, home / "runs" / name)
    shutil.copy(run / "cells/pets.json", run / f"cells/{name}.json")
    return run


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md", "CONTRIBUTING.md"])
def test_links_lead_somewhere(page):
    page = ROOT / page
    for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        anchors = [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]
        assert not anchor or anchor in anchors


def test_the_manual_is_short_and_its_first_page_leads_to_all_others():
    words = {page: len((ROOT / page).read_text().split()) for page in PAGES}
    assert words.pop("README.md") <= 800 and sum(words.values()) - words["docs/flags.md"] <= 20_000
    others = (page.removeprefix("docs/") for page in PAGES[1:] if page != "docs/index.md")
    assert all(f"]({page})" in (ROOT / "docs/index.md").read_text() for page in others)


def test_every_zoo_entry_and_every_public_name_is_in_the_manual():
    page = (ROOT / "docs/serving.md").read_text()
    assert all(f"`{entry.name}`" in page for entry in (ROOT / "model_zoo").glob("*/"))
    shown = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    names = [*casmas_tf.__all__, *casmas_tf.zoo.__all__]
    assert {name for name in names if not name.endswith(("Settings", "zoo"))} <= set(shown)


def test_the_page_of_flags_is_current():
    assert (ROOT / "docs/flags.md").read_text() == flags_page(), "run: python -m tests.manual"


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_its_flags(page):
    for name, *words in commands(page):
        words = [word for word in words if not word.startswith("--flagfile=runs/")]
        command = COMMANDS[name]
        flags = parse_flags(name, command.settings, words, command.positional)
        if "--flagfile=runs/" not in (ROOT / page).read_text():
            to_settings(command.settings, flags)


def test_every_page_with_python_is_run():
    """That of kinds.md is run beside the tests of captions."""
    pages = {page for page in PAGES if blocks(page, "python")}
    assert pages == {"README.md", "docs/kinds.md", "docs/python.md", "docs/serving.md"}


def test_the_readmes_three_lines(home, monkeypatch):
    quick = functools.partial(casmas_tf.TextClassifier, cell="linear")
    monkeypatch.setattr(casmas_tf, "TextClassifier", quick)
    rows = tickets(60)
    given = {"texts": [row["text"] for row in rows], "labels": [row["topic"] for row in rows]}
    assert set(run_python("README.md", **given)["model"].classes_) == set(given["labels"])


@pytest.mark.slow
def test_the_examples_of_the_api(home):
    names = run_python("docs/python.md")
    assert names["found"].score < 0.1 and "orthogonality_penalty" in names["later"].history[0]


def test_the_examples_of_the_api_run_with_a_small_search(home, monkeypatch):
    small = {"nodes": 2, "search_rounds": 1, "weight_steps": 2, "controller_steps": 1}
    small |= {"derive_samples": 1, "shortlist": 1, "retrain_epochs": 1}
    search_cell = casmas_tf.search_cell
    monkeypatch.setattr(
        casmas_tf, "search_cell", lambda build, **given: search_cell(build, **given | small)
    )
    names = run_python("docs/python.md")
    assert names["result"]["tasks"]["logic"]["cell"] == "gru"
    assert "orthogonality_penalty" in names["later"].history[0] and (home / "model.keras").exists()
    assert names["pruning"].survivors[:8].tolist() == list(range(8))


def test_an_export_answers_and_a_zoo_cell_is_fine_tuned_in_ten_lines(home, search_run):
    shutil.copytree(search_run / "export/pets", home / "runs/sick/export/sick")
    (home / "model_zoo").symlink_to(ROOT / "model_zoo")
    assert len(blocks("docs/serving.md", "python")[1].splitlines()) <= 10
    names = run_python("docs/serving.md")
    assert names["answer"]["probabilities"].shape == (1, 3)
    assert names["history"].history["accuracy"][-1] == 1 and names["outputs"].shape == (1, 4, 128)
    moved = names["cell"].cell.state_kernel - load_cell("sick-cell").state_kernel
    assert 0 < np.abs(moved).max() < 0.2


def test_the_commands_of_serving_and_the_zoo(home, search_run, casmas):
    """Conversions and `serve` have tests of their own."""
    with_a_run(home, search_run, "sick")
    for words in commands("docs/serving.md"):
        if words[0] not in ("export", "serve") and "build" not in words:
            assert casmas(*(word.replace("serving/sick", "serving/pets") for word in words))


@pytest.mark.slow
def test_every_command_runs_cut_down_on_generated_data(home, casmas):
    """Except those that download, that take a filled-in sheet, or that other tests run whole."""
    names = ["sick", "SICK", "snli", "qnli", "glue/QNLI", "claims", "sick_v2"]
    inferences = dict(zip(SOUNDS.values(), ["entailment", "neutral", "contradiction"], strict=True))
    for seed, name in enumerate(names):
        for part, split in enumerate(["train", "dev", "test"]):
            rows = [(*texts, inferences[sound]) for *texts, sound in pet_rows(40, 3 * seed + part)]
            write_rows(home / f"data/{name}/{split}.tsv", rows)
    sheets = {
        "tickets": (0, 300),
        "may": (300, 400),
        "all_tickets": (0, 400),
        "new_tickets": (400, 420),
    }
    for name, (start, end) in sheets.items():
        rows = [[row["text"], row["topic"]] for row in tickets(420)[start:end]]
        write_rows(home / f"{name}.csv", rows, ("text", "label"))
    write_rows(home / "pile.csv", [[row["text"]] for row in tickets(300, 1)], ("text",))
    write_trips(home / "data/entities")
    write_words(home / "data/sounds.tsv", 100)
    for seed, name in enumerate(["squad", "sets", "mine"]):
        write_squad(home / "data" / name, seed, count=15)
    write_babi(home / "data/babi/en-valid", count=30)
    (home / "questions.csv").write_text("context,question\nAnn lives in Rome.,Where is Ann?\n")
    (home / "data/corpus").write_text("".join(f"{row['text']}\n" for row in tickets(100)))
    shutil.copytree(ROOT / "flags", home / "flags")
    (home / "sentences.txt").write_text("Ada Lovelace left London.\n")
    write_rows(home / "mail.tsv", pet_rows(60, 0)).rename(home / "mail.csv")
    stories = dict(enumerate(clips.stories(20)))
    clips.write_captions(home / "data/clips/captions.json", {n: s[0] for n, s in stories.items()})
    for number, (_, colours) in stories.items():
        video = clips.write_video(home / f"data/clips/videos/{number}.mp4", colours)
        photo = home / f"data/photos/{number}.jpg"
        photo.parent.mkdir(exist_ok=True)
        Image.new("RGB", (24, 16), colours[0]).save(photo)
    shutil.copy(home / "data/clips/captions.json", photo.parent)
    shutil.copy(video, home / "holiday.mp4")
    shutil.copy(photo, home / "beach.jpg")
    small = {**SMALL_SEARCH, "search_rounds": 1, "retrain_epochs": 1, "seeds": 1}
    small["backbones"] = clips.write_backbone(home / "backbone")
    for cell in ("lstm", "gru"):
        flags = [f"--cell={cell}", f"--run_dir=runs/{cell}", "--retrain_epochs=1"]
        casmas("train", "--tasks=data/sick", *flags)

    left_out = r"=glue/|runs/rte|hf://|runs/bert|--distribute=multi|--ratings|--sheet"
    left_out += r"|^(score|reproduce|doctor|serve|zoo build)"
    done = {}
    for page in dict.fromkeys(["README.md", "docs/index.md", "docs/search.md", *PAGES]):
        for name, *words in commands(page) if page not in RECORDS else ():
            if not re.search(left_out, line := " ".join([name, *words])):
                known = define_flags(COMMANDS[name].settings)
                folder = re.search(r"--run_dir=(\S+)", line)
                if folder and done.setdefault(folder[1], line) != line:  # Another page's run.
                    shutil.rmtree(folder[1])
                    done[folder[1]] = line
                flags = {**small, "trials": 2}
                if line.startswith("search --tasks=data/photos"):
                    # `explain` needs a network, and on so few photos the linear path wins.
                    words.append("--space=cell")
                of_cells = {"--space=cell", "--transfer_table"} & set(words)
                if name in ("search", "continual") and not of_cells:
                    use_of = COMMANDS[name].settings.use_of
                    flags = {
                        k: v
                        for k, v in flags.items()
                        if k not in known or Use.CELL_SEARCH not in use_of(k)
                    }
                    flags |= {"trials": 0} if re.search("clips|corpus", line) else {}
                elif name in ("search", "continual"):
                    del flags["trials"]
                if name in TRAINING:  # The page's own flags must all be used.
                    flags["allow_unused"] = list(flags)
                elif not re.search("clips|photos", line):
                    del flags["backbones"]
                casmas(name, *words, *(flag_text(k, v) for k, v in flags.items() if k in known))
    assert len(done) > 10
