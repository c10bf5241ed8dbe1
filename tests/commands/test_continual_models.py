"""`continual --space=model`, from the first task to a removal."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import ContinualSettings, PredictSettings, run_continual, run_predict
from casmas_tf.export import saved_models
from casmas_tf.export.servability import unservable_parts
from casmas_tf.interrupts import Interrupted
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.reports import sequences
from casmas_tf.running.continual.steps import ContinualRun
from casmas_tf.running.model_search import budget
from casmas_tf.runs.stored_model import StoredModel
from tests.native import natively
from tests.portable import assert_same_answers, converted
from tests.reviews import review_rows, write_domain
from tests.samples import MODEL_SEARCH, contents, order_rows, write_rows

SMALL = {name: value for name, value in MODEL_SEARCH.items() if name != "trials"}
DOMAINS = ("books", "films", "toys")


def read(path):
    return json.loads(path.read_text())


def memory_of(run):
    return StoredModel.load(run / "checkpoints/model.npz")


def answers(run, name, data):
    rows = run_predict(PredictSettings(model=run, task=name, input=data / "test.tsv"))
    return np.array([list(row["probabilities"].values()) for row in rows], np.float32)


def texts_of(data):
    rows = [line.split("\t")[:-1] for line in (data / "test.tsv").read_text().splitlines()[1:]]
    return [tf.constant(column) for column in zip(*rows, strict=True)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("domains")
    write_domain(folder / "books", train=200)
    write_domain(folder / "films")
    write_domain(folder / "toys", labels=("thumbs down", "loved it"))  # Sorted the other way round.
    return folder


@pytest.fixture(scope="module")
def line(home):
    """Three related tasks under the default budget. The run is broken off in its second step."""
    settings = ContinualSettings(tasks=[home / n for n in DOMAINS], run_dir=home / "line", **SMALL)
    show = ContinualRun._show

    def breaking(self, number):
        if number == 2:
            raise Interrupted(2)
        show(self, number)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "AT_ONCE", 1)
        patch.setattr(ContinualRun, "_show", breaking)
        with pytest.raises(Interrupted):
            run_continual(settings)
    run_continual(settings)
    return home / "line"


@pytest.fixture(scope="module")
def grown(line, home, model_run):
    """Two tasks about word order follow the reviews. The second has too few rows of its own."""
    for seed, (split, count) in enumerate({"train": 12, "dev": 60, "test": 80}.items()):
        write_rows(home / "queue" / f"{split}.tsv", order_rows(count, 10 + seed))
    order, given = model_run.parent / "order", {"from_run": line, "trials": MODEL_SEARCH["trials"]}
    run_continual(ContinualSettings(tasks=order, run_dir=home / "order", **given), export=False)
    adding = {"from_run": home / "order", "tasks": f"order={home / 'queue'}", "add_to": "order"}
    run_continual(ContinualSettings(run_dir=home / "grown", **adding))
    return home / "grown"


def test_related_tasks_gain_from_earlier_ones_and_add_only_a_small_block(line):
    result = read(line / "result.json")
    books, films, toys = (result["tasks"][name] for name in DOMAINS)
    assert [task["reads"] for task in (books, films, toys)] == [[], ["books"], ["books", "films"]]
    assert films["forward_transfer"] > 4 and toys["forward_transfer"] > 4
    assert result["forward_transfer"] == pytest.approx(
        (films["forward_transfer"] + toys["forward_transfer"]) / 2
    )
    assert toys["stored_weights"] < books["stored_weights"] / 3 < toys["reused_weights"]
    stored = sum(task["stored_weights"] for task in result["tasks"].values())
    assert stored == memory_of(line).weight_count
    origins = [one["origin"] for one in result["step_details"][2]["search"]["trials"]]
    assert origins == ["linear", "earlier"]
    report = (line / "report.html").read_text()
    assert "What each task reused and added" in report and "Forward transfer: +" in report


def test_the_summary_of_many_tasks_leaves_out_what_only_repeats(line, monkeypatch):
    result = read(line / "result.json")
    monkeypatch.setattr(sequences, "_FEW_STEPS", 2)
    assert sequences.matrix_rows(result) == []
    result["steps"][-1]["books"] -= 1
    assert len(sequences.matrix_rows(result)) == 4
    del result["forward_transfer"]
    assert {len(row) for row in sequences.reuse_rows(result)} == {5}
    for task, share in zip(result["tasks"].values(), (7, 7, 12), strict=True):
        task["notes"] = [f"{share}% are long."]
    said = "books, films: 7% are long. So it is for toys, with other shares."
    assert [one for one in sequences.cautions(result) if "long" in one] == [said]


@pytest.mark.parametrize(("task", "texts", "format"), [("toys", 1, "onnx"), ("order", 2, "litert")])
def test_a_task_that_reads_earlier_ones_runs_in_a_small_runtime(
    grown, task, texts, format, tmp_path
):
    _, model = converted(grown, tmp_path, format, task=task)
    last = model.card["spec"]["members"][-1]
    assert "reads" in last["choices"] if task == "toys" else last["cell"] == "added"
    rows = review_rows("new", 8) if task == "toys" else order_rows(8, 5)
    assert_same_answers(model, tmp_path, [Question(tuple(row[:texts])) for row in rows])


def test_a_step_that_is_resumed_or_taken_later_stores_the_same_weights(line, home, tmp_path):
    options = {"from_run": line, "remove": DOMAINS[1:], "run_dir": tmp_path / "one"}
    run_continual(ContinualSettings(**options), export=False)
    options = {"from_run": tmp_path / "one", "run_dir": tmp_path / "again"}
    run_continual(ContinualSettings(tasks=[home / n for n in DOMAINS[1:]], **options), export=False)
    np.testing.assert_equal(memory_of(tmp_path / "again").weights, memory_of(line).weights)


def test_earlier_answers_stay_the_same_to_the_bit(line, grown, home):
    for step, name in enumerate(DOMAINS, start=1):
        assert np.array_equal(answers(grown, name, home / name), answers(line, name, home / name))
        then, now = line / f"examples/step-{step}", grown / "examples/step-5"
        assert read(then / f"{name}.json") == read(now / f"{name}.json")
    assert read(grown / "result.json")["backward_transfer"] == 0


def test_an_unrelated_task_gets_the_model_of_a_separate_search(grown, model_run):
    assert read(grown / "examples/step-4/order.json") == read(model_run / "examples/order.json")


def test_added_rows_leave_the_searched_members_as_they_are(grown, home):
    task = read(grown / "result.json")["tasks"]["order"]
    assert task["members"][-1]["cell"] == "added" and task["test"]["accuracy"] > 90
    assert "class_sizes" not in task
    before, after = (memory_of(run).arrays_of("order") for run in (home / "order", grown))
    assert before.items() < after.items()
    assert len(list(grown.glob("checkpoints/sums/*"))) == 4


def test_one_export_serves_every_task_and_stores_shared_weights_once(line, grown, home):
    result, folder = read(grown / "result.json"), grown / "export/all-tasks/1"
    assert result["joint_export"]["weights"] <= memory_of(grown).weight_count
    assert not unservable_parts(folder)
    model = tf.saved_model.load(str(folder))
    serve, ((films,), (toys,)) = (
        model.signatures["serving_default"],
        map(texts_of, (home / "films", home / "toys")),
    )
    mixed = tf.reshape(tf.stack([films, toys], axis=1), [-1])
    found = serve(task=tf.constant(["films", "toys"] * 200), text=mixed)
    for first, name in enumerate(["films", "toys"]):
        expected = answers(grown, name, home / name)
        np.testing.assert_allclose(found["probabilities"][first::2], expected, atol=1e-5)
    request = {"task": np.array([b"films", b"toys"] * 200, object), "text": mixed.numpy()}
    (served,) = natively(folder, [("serving_default", request)])
    np.testing.assert_allclose(served["probabilities"], found["probabilities"], atol=1e-5)
    assert set(found["label"].numpy()[1::2]) == {b"thumbs down", b"loved it"}
    earlier = tf.saved_model.load(str(line / "export/all-tasks/1"))
    before = earlier.signatures["serving_default"](task=["films", "toys"] * 200, text=mixed)
    assert np.array_equal(before["probabilities"], found["probabilities"])

    first, second = texts_of(home / "queue")
    pairs = model.signatures["like_order"](task=["order"] * 80, first=first, second=second)
    expected = answers(grown, "order", home / "queue")
    np.testing.assert_allclose(pairs["probabilities"], expected, atol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be one of books, films, toys"):
        serve(task=["order"], text=["a dog"])


def test_an_export_that_has_not_changed_is_copied_unless_it_is_damaged(line, tmp_path, monkeypatch):
    earlier = shutil.copytree(line, tmp_path / "earlier")
    (damaged,) = (earlier / "export/films/1/variables").glob("*.data*")
    damaged.write_bytes(damaged.read_bytes()[:-100])
    written, save = [], saved_models.save

    def counting(servable, path, *rest):
        written.append(path.parent.name)
        save(servable, path, *rest)

    monkeypatch.setattr(saved_models, "save", counting)
    later = tmp_path / "later"
    run_continual(ContinualSettings(from_run=earlier, relabel=["toys/loved it=fun"], run_dir=later))
    assert written == ["films", "toys", "all-tasks"]
    copied, original = (list(contents(run / "export/books").values()) for run in (later, line))
    assert copied == original


def test_publishing_a_longer_run_renews_the_joint_model_and_no_earlier_task(
    line, grown, tmp_path, casmas
):
    def changed(run, *flags):
        printed = casmas("publish", f"--model={run}", f"--serving_dir={tmp_path}", "--json", *flags)
        return {
            n: one.get("lost") for n, one in json.loads(printed)["models"].items() if one["changed"]
        }

    assert set(changed(line)) == {*DOMAINS, "all-tasks"}
    assert changed(grown) == {"order": None, "all-tasks": None}
    assert changed(line, "--name=all-tasks") == {"all-tasks": ["order: all"]}
    flags = [f"--model={tmp_path}/all-tasks", "--input=unused.tsv"]
    assert "Give its run folder" in casmas("predict", *flags, status=2)


def test_a_class_is_added_after_the_earlier_rows_are_gone(tmp_path, casmas):
    data, secret = write_domain(tmp_path / "music", train=300), review_rows("music train", 300)
    small = ["--trials=1", "--units=8", "--retrain_epochs=1", "--baselines=", "--keep_rows=20"]
    casmas("search", f"--tasks={data}", *small, f"--run_dir={tmp_path}/first")
    shutil.rmtree(data)
    rows, before = review_rows("more", 200, (None, None, "unsure")), contents(tmp_path / "first")
    more = write_rows(tmp_path / "more.tsv", rows, ("text", "label"))

    flags = ["continual", "--add_to=music", f"--tasks=music={more}"]
    printed = casmas(*flags, f"--from_run={tmp_path}/first", f"--run_dir={tmp_path}/added")
    added = read(tmp_path / "added/result.json")["step_details"][-1]["added"]
    assert added["new_classes"] == ["unsure"] and "--keep_rows had kept" in printed
    assert "music has learned the new rows, with 1 new class." in printed
    assert [group["examples"] for group in added["groups"].values()] == [40, 13]
    whole = write_domain(tmp_path / "whole", ("bad", "good", "unsure"))
    scored = casmas("evaluate", f"--model={tmp_path}/added", f"--tasks={whole}", "--json")
    recalls = [one["recall"] for one in json.loads(scored)["tasks"]["whole"]["classes"]]
    assert len(recalls) == 3 and min(recalls) > 75
    stored = b"".join(contents(tmp_path / "added/checkpoints").values())
    assert not any(text.encode() in stored for text, _ in secret)
    assert contents(tmp_path / "first") == before

    later = [f"--from_run={tmp_path}/added", f"--tasks={whole}", f"--run_dir={tmp_path}/later"]
    assert "came in parts" in casmas("continual", *later, "--method=joint", status=2)
    assert "came in parts" in casmas("continual", *later[::2], "--update=music", status=2)
    result = json.loads(casmas("continual", *later, "--json"))
    assert result["tasks"]["music"]["rescored"] and result["backward_transfer"] == 0

    shutil.rmtree(tmp_path / "first/checkpoints/sums")
    refusal = casmas(*flags, f"--from_run={tmp_path}/first", f"--run_dir={tmp_path}/no", status=2)
    assert "kept no rows of the classes bad, good" in refusal


def test_classes_are_renamed_and_no_other_task_changes(line, home, tmp_path, casmas):
    flags = [f"--from_run={line}", "--relabel=toys/Loved it=z=1", f"--run_dir={tmp_path}"]
    assert "loved it is now z=1." in casmas("continual", *flags)
    toys, result = home / "toys", read(tmp_path / "result.json")
    assert [task["rescored"] for task in result["tasks"].values()] == [True, True, False]
    found, expected = (answers(run, "toys", toys) for run in (tmp_path, line))
    np.testing.assert_allclose(found, expected[:, ::-1], atol=1e-6)
    flags = [f"--model={tmp_path}", "--task=toys", f"--tasks={toys}", "--json"]
    scored = json.loads(casmas("evaluate", *flags))["tasks"]["toys"]
    assert list(scored["new_classes"]["labels"]) == ["loved it"]


def test_removing_a_task_frees_what_only_it_reads_and_names_its_readers(
    line, grown, home, tmp_path, casmas
):
    flags = [f"--from_run={grown}", "--remove=films,order", f"--run_dir={tmp_path}"]
    assert "What films taught is still read by toys." in casmas("continual", *flags)
    result, before = read(tmp_path / "result.json"), read(grown / "result.json")["tasks"]
    assert result["removed"]["tasks"] == {"films": ["toys"], "order": []}
    freed = memory_of(grown).weight_count - memory_of(tmp_path).weight_count
    assert result["removed"]["freed_weights"] == freed > before["order"]["stored_weights"]
    assert freed < before["order"]["stored_weights"] + before["films"]["stored_weights"]
    assert [list(row) for row in result["steps"]] == [["books"], ["books", "toys"]]
    assert not (tmp_path / "export/films").exists() and not list(tmp_path.rglob("films.json"))
    toys = home / "toys"
    assert np.array_equal(answers(tmp_path, "toys", toys), answers(line, "toys", toys))


def test_an_updated_task_reads_nothing_that_its_old_rows_taught(line, tmp_path):
    settings = ContinualSettings(from_run=line, update="films", run_dir=tmp_path)
    tasks = run_continual(settings, export=False)["tasks"]
    assert tasks["films"]["reads"] == ["books"]
    assert tasks["toys"]["test"] == read(line / "result.json")["tasks"]["toys"]["test"]


def test_a_model_that_reads_another_can_be_explained_and_trained_alone(
    line, home, tmp_path, casmas
):
    data = home / "toys"
    flags = [f"--model={line}", "--task=toys", f"--input={data}/test.tsv", "--rows=1", "--json"]
    assert len(json.loads(casmas("explain", *flags))["rows"]) == 1
    flags = [f"--tasks={data}", f"--model_spec={line}/models/toys.json", f"--run_dir={tmp_path}"]
    alone = json.loads(casmas("train", *flags, "--json"))["tasks"]["toys"]["test"]["accuracy"]
    assert alone == read(line / "result.json")["step_details"][2]["alone"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--remove=book"], "has no task 'book'. Did you mean"),
        (["--remove=books,films,toys"], "would leave no task"),
        (["--add_to=films", "--tasks=new=synthetic/logic"], "Give them as --tasks=films=PATH"),
        (["--add_to=films", "--tasks=films=synthetic/logic"], "as many texts as those of films"),
        (["--relabel=bad=poor"], "takes TASK/OLD=NEW"),
        (["--relabel=films/bed=poor"], "no class 'bed'. Did you mean"),
        (["--relabel=films/bad="], "fewer than two classes"),
        (["--relabel=films/bad=poor", "--update=films"], "in a run of its own"),
        (["--add_to=films", "--remove=films"], "both name films"),
        (["--tasks=all-tasks=synthetic/logic"], "Give that task another name"),
        (["--update=films", "--space=model", "--method=l2"], "--method=l2 needs --space=cell"),
        (["--update=films", "--search_rounds=1", "--method=joint"], "needs --space=model"),
    ],
)
def test_mistakes_are_refused_before_any_work(line, tmp_path, casmas, flags, message):
    given = ["continual", f"--from_run={line}", f"--run_dir={tmp_path}/new", *flags]
    assert message in casmas(*given, status=2) and not (tmp_path / "new").exists()
