import random

import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from casmas_tf.cells.choice import linear_member
from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.kinds.text.ensemble.space import portfolio, text_space
from casmas_tf.kinds.text.linear import costs, solver
from casmas_tf.kinds.text.linear import member as linear
from casmas_tf.kinds.text.linear.solver import Problem
from casmas_tf.kinds.text.model.validation import outputs_of
from casmas_tf.planning.space import with_space
from casmas_tf.preprocessing.subwords import Subwords, character_ngrams, learn_subwords
from casmas_tf.running.model_search import budget
from casmas_tf.running.task_building import searchable_task
from casmas_tf.settings import SearchSettings
from tests.samples import FILLERS, load, pet_rows, solve, write_records, write_rows


def prepared(path, **options):
    data, settings = load(path), SearchSettings(tasks="a", run_dir="b", units=8, **options)
    settings = with_space(settings, [data])
    space = text_space([data], settings)
    return searchable_task(data, settings, space.fixed), space


def sheet(form, folder, count=200):
    generator, rows = random.Random(0), pet_rows(count, 0)
    if form == "single":
        return write_rows(folder / "a.tsv", [row[1:] for row in rows], ("text", "label"))
    if form == "scores":
        return write_rows(
            folder / "a.tsv", [(a, b, f"{len(c) + (c == 'purrs') / 2}") for a, b, c in rows]
        )
    if form == "marked":
        places = {"start1": 0, "end1": 3, "start2": 1, "end2": 5}
        records = [{"sentence1": a, "sentence2": b, **places, "label": c} for a, b, c in rows]
        return write_records(folder / "a.jsonl", records)
    if form == "pair":
        return write_rows(folder / "a.tsv", rows)
    records = []
    for first, _, _ in rows:
        label, choices = generator.randrange(3), generator.sample(FILLERS, 3)
        choices[label] = first.split()[-1]
        named = {f"choice{number}": one for number, one in enumerate(choices, start=1)}
        records.append({"premise": first, **named, "label": label})
    return write_records(folder / "a.jsonl", records)


@pytest.mark.parametrize(
    ("form", "seed"),
    [("single", 0), ("pair", 1), ("scores", 2), ("choice", 3), ("marked", 4), ("frozen", 5)],
)
def test_networks_answer_together_from_strings_as_each_does_in_training(
    form, seed, tmp_path, monkeypatch
):
    """Training uses the fast unroll on prepared tokens, and answering one loop for all members."""
    options = {}
    if form == "frozen":
        monkeypatch.setenv("CASMAS_CACHE", str(tmp_path))
        (tmp_path / "vectors.txt").write_text("dog 1 0 2\ncat 0 1 3\nthe 1 1 0\n")
        form, options = "pair", {"embeddings": tmp_path / "vectors.txt"}
    task, space = prepared(sheet(form, tmp_path), nodes=2, **options)
    assert task.description["form"] == form.replace("scores", "pair")
    generator = random.Random(seed)
    members = [member_at(space, list(map(generator.randrange, space.sizes))) for _ in range(2)]
    task = task.with_members([members[0], {**members[1], "weight": 0.5}])

    rows = np.arange(task.size("test"))
    first, second = (network(task.batch("test", rows).inputs) for network in task.members)
    np.testing.assert_allclose(outputs_of(task, "test", rows), first + 0.5 * second, atol=1e-5)
    for texts in ([], [""] * task.description["texts"]):
        outputs = task(task.preprocessor.reader(tf.constant(texts, tf.string)))
        assert len(outputs) == bool(texts) and np.isfinite(outputs).all()


@pytest.mark.parametrize("form", ["single", "pair", "scores", "choice"])
def test_the_linear_path_learns_every_form(form, tmp_path):
    task = prepared(sheet(form, tmp_path))[0].with_members([linear_member()])
    solve(task)
    assert task.evaluate("test").scores[task.metric.name] > 90


def test_the_linear_path_reads_misspellings_and_runs_of_an_unspaced_script(tmp_path):
    """The two Chinese texts have the same letters and the same pairs of letters."""
    kinds = {"my refund": "a", "my delivery": "b", "好不好很好": "c", "好很好不好": "d"}
    rows = [(f"{text} {n}", label) for n in range(30) for text, label in kinds.items()]
    task = prepared(write_rows(tmp_path / "a.tsv", rows, ("text", "label")))[0]
    solve(task)
    outputs = task(task.preprocessor.reader(["my refudns", "my deliverry", *list(kinds)[2:]]))
    assert np.argmax(outputs, axis=1).tolist() == [0, 1, 2, 3]


def test_the_solver_agrees_with_scikit_learn():
    generator = np.random.default_rng(0)
    features = sparse.random(80, 12, 0.4, "csr", np.float32, generator)
    labels, weights = generator.integers(3, size=80), generator.uniform(0.5, 2, 80)
    theirs = LogisticRegression(C=2, fit_intercept=False, tol=1e-8).fit(features, labels, weights)
    ours = Problem(features, np.eye(3)[labels], weights).solve(2)
    np.testing.assert_allclose(ours.T, theirs.coef_, atol=0.01)
    theirs = Ridge(0.5, fit_intercept=False).fit(features.toarray(), labels, weights)
    ours = Problem(features, labels[:, None].astype(float), weights).solve(2)
    np.testing.assert_allclose(ours[:, 0], theirs.coef_, atol=0.02)


@pytest.mark.parametrize("is_sparse", [True, False])
def test_a_problem_with_few_rows_has_the_same_solution_in_a_basis_of_its_rows(is_sparse):
    generator = np.random.default_rng(0)
    features = sparse.random(30, 5000, 0.02, "csr", np.float32, generator)[[*range(30), 0]]
    features = features if is_sparse else features.toarray()
    problem = Problem(features, np.eye(20)[generator.integers(20, size=31)], np.ones(31))
    narrow, widened = problem.narrowed()
    assert narrow.kernel_shape == (30, 20)
    np.testing.assert_allclose(widened(narrow.solve(2)), problem.solve(2), atol=1e-4)


def test_learned_subwords_spell_a_word_that_was_never_seen():
    subwords = learn_subwords(["walking", "talking", "walked", "café"] * 5, 30)
    owners, ids = Subwords(subwords)(tf.constant(["talked", "☃", "cafés"]))
    spelled = ["".join(subwords[i] for i in ids[owners == place]) for place in range(3)]
    assert spelled == [" talked", " ", " café"] and len(ids[owners == 0]) <= 3


def test_character_ngrams_count_letters_and_not_bytes():
    owners, hashes = character_ngrams(tf.constant(["né", "x"]), (3, 4), 2**30)
    assert owners.numpy().tolist() == [0, 0, 0, 1]
    expected = tf.strings.to_hash_bucket_fast([" né", " né ", "né ", " x "], 2**30)
    np.testing.assert_equal(hashes.numpy(), expected.numpy())


def test_the_length_limit_follows_the_data_unless_it_is_given(tmp_path):
    rows = [("word " * (60 + n % 20) + str(n), "ab"[n % 2]) for n in range(100)]
    path = write_rows(tmp_path / "a.tsv", rows, ("text", "label"))
    assert 78 <= prepared(path)[0].description["max_tokens"] <= 80
    assert prepared(path, max_tokens=50)[0].description["max_tokens"] == 50


def test_data_that_is_too_large_for_the_time_gets_shorter_epochs(pets, monkeypatch):
    task, space = prepared(pets)
    usual, settings = (
        member_at(space, [0] * len(space.sizes)),
        SearchSettings(tasks="a", run_dir="b", minutes=4),
    )
    limits = ("epoch_steps", "linear_examples", "baseline_epochs", "baseline_steps")
    assert not any(budget.opening([task], usual, settings, 2)[name] for name in limits)
    monkeypatch.setattr(task, "size", lambda split: 5_000_000 if split == "train" else 20_000)
    plan = budget.opening([task], usual, settings, 2)
    assert all(plan[name] for name in limits)
    usual["choices"]["epoch_steps"] = plan["epoch_steps"]
    network = budget.expected_work([task], usual, budget.USUAL_EPOCHS)
    path = plan["linear_examples"] * task.seconds_an_example(linear_member())
    assert 0.8 < (path + network + budget.ending_seconds([task], usual)) / settings.seconds < 1
    assert budget.within_work([task], usual, 1e6, 20)["choices"]["epochs"] == budget.USUAL_EPOCHS


@pytest.mark.parametrize("form", ["single", "pair", "scores", "choice"])
def test_large_data_is_fitted_in_passes_about_as_well_as_exactly(form, tmp_path, monkeypatch):
    task = prepared(sheet(form, tmp_path, 1500))[0].with_members([linear_member()])
    exact = solve(task)[-1]
    monkeypatch.setattr(costs, "_MOST_EXACT_SECONDS", 0)
    monkeypatch.setattr(solver, "_BATCH_SIZE", 16)
    monkeypatch.setattr(linear, "_ROWS_A_CALL", 500)
    task = task.with_members([linear_member()])
    last, score = solve(task)[-1], f"validation_{task.metric.name}"
    assert "passes" in last and "passes" not in exact and last[score] > exact[score] - 3
    assert task.validation.score(task.validation_outputs()) == pytest.approx(last[score], abs=0.5)


@pytest.mark.parametrize("form", ["single", "pair"])
def test_the_portfolio_lies_in_the_space(form, tmp_path):
    data = load(sheet(form, tmp_path))
    space = text_space([data], SearchSettings(tasks="a", run_dir="b"))
    for spec in portfolio([data], ""):
        member = member_at(space, picks_near(space, spec["cell"], spec["choices"]))
        assert (
            member["cell"] == spec["cell"] and spec["choices"].items() <= member["choices"].items()
        )


@pytest.mark.parametrize("pooling", ["max", "mean", "attention"])
def test_a_network_that_aligns_pairs_also_encodes_a_lone_text(pooling, tmp_path):
    task, space = prepared(sheet("pair", tmp_path), nodes=1)
    member = member_at(space, picks_near(space, "tanh", {"pooling": pooling, "alignment": True}))
    encode = task.with_members([member]).servable().signatures["encode"]
    alone, beside = (encode(["a dog", *more])["vectors"] for more in ([], ["the old cat", ""]))
    assert np.any(alone) and not np.any(beside[2])
    np.testing.assert_allclose(beside[:1], alone, atol=1e-6)
