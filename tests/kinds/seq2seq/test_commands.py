import asyncio
import csv
import json
import pickle

import pytest
import tensorflow as tf

from casmas_tf import (
    ContinualSettings,
    EvaluateSettings,
    PredictSettings,
    SearchSettings,
    Seq2Seq,
    TrainSettings,
    UserError,
    load,
    run_continual,
    run_evaluate,
    run_predict,
    run_search,
    run_train,
)
from casmas_tf.cells.equations import LSTM
from casmas_tf.planning.resolve import resolve
from tests.kinds.seq2seq.words import SMALL, sounds, words, write_tiny_t5, write_words
from tests.native import assert_servable
from tests.serving.test_app import app_of, call


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return write_words(tmp_path_factory.mktemp("seq2seq") / "words.tsv").parent


@pytest.fixture(scope="module")
def searched(home):
    (home / "pile.txt").write_text("\n".join(words(50, 7)))
    given = {"tasks": home / "words.tsv", "run_dir": home / "run", "trials": 1}
    given |= {"unlabelled_texts": home / "pile.txt", "retrain_epochs": 10}
    return run_search(SearchSettings(**given, **SMALL))


def predict(home, **flags):
    return run_predict(PredictSettings(model=home / "run", **flags))


def test_a_search_trains_its_finalists_and_the_baseline_is_one_of_them(searched, home):
    trial, plain, pretrained = searched["search"]["trials"]
    assert [one["choices"]["epochs"] for one in (trial, plain, pretrained)] == [5, 10, 10]
    assert ["pretraining" in one["choices"] for one in (plain, pretrained)] == [False, True]
    assert set(searched["search"]["chosen"]) <= {1, 2}
    task = searched["tasks"]["words"]
    assert task["metric"] == "exact_match" and task["test"]["exact_match"] > 85
    assert plain["cell"] == LSTM and [row["name"] for row in task["comparison"]] == ["cell", "lstm"]
    report = (home / "run/report.html").read_text()
    assert 'class="alignment"' in report and "Exactly right" in report


def test_the_export_copies_an_unseen_symbol_and_refuses_a_long_source(searched, home):
    assert_servable(export := home / "run/export/words/1")
    write = tf.saved_model.load(str(export)).signatures["serving_default"]
    answer = write(source=[" bad\t", "ab☃d", ""])
    assert [text.decode() for text in answer["target"].numpy()] == ["B A D", "A B ☃ D", ""]
    assert answer["confidence"][0] > 0.5 and answer["confidence"][2] == 0
    with pytest.raises(tf.errors.InvalidArgumentError, match="over 1,000 characters"):
        write(source=["a" * 1001])
    with pytest.raises(UserError, match="line 1: the source has 1,001 characters"):
        predict(home, text=["a" * 1001])


def test_serve_answers_raw_strings(searched, home):
    app, _ = app_of(home / "run")
    status, answer = asyncio.run(call(app, "/v1/models/words:predict", {"instances": ["bad"]}))
    assert (status, answer["predictions"][0]["target"]) == (200, "B A D")


def test_runners_up_differ_and_are_less_likely(searched, home):
    (answer,) = predict(home, text=["code"], top_k=3, threshold=0.01)
    texts, sure = list(answer.values())[:6:2], list(answer.values())[1::2]
    assert list(answer)[2:] == ["target_2", "confidence_2", "target_3", "confidence_3", "unsure"]
    assert texts[0] == "C O D" and len(set(texts)) == 3 and not answer["unsure"]
    assert sure == sorted(sure, reverse=True) and sum(sure) <= 1
    with pytest.raises(UserError, match="--top_k must be from 1 to 4"):
        predict(home, text=["code"], top_k=5)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "bad\ncode\n"),
        ("a.tsv", "bad\ncode\n"),
        ("b.tsv", "bad\tB\ncode\tC\n"),
        ("a.csv", "note,source\nx,bad\ny,code\n"),
        ("a.jsonl", '{"source": "bad"}\n{"source": "code"}\n'),
    ],
)
def test_predict_answers_every_row_of_a_file(searched, home, name, content):
    (path := home / name).write_text(content)
    predict(home, input=path, output=home / "answers.csv")
    rows = csv.DictReader((home / "answers.csv").read_text("utf-8-sig").splitlines())
    assert [row["target"] for row in rows] == ["B A D", "C O D"]


def test_evaluate_repeats_the_runs_scores_and_lists_the_mistakes(searched, home):
    def evaluate(tasks, **flags):
        result = run_evaluate(EvaluateSettings(model=home / "run", tasks=tasks, **flags))
        return next(iter(result["tasks"].values()))

    assert evaluate(home / "words.tsv")["test"] == searched["tasks"]["words"]["test"]
    (new := home / "new.csv").write_text("target,source\nB A D,bad\nC O D E,code\n")
    scores = evaluate(new, output=home / "wrong.csv")
    assert scores["test"]["exact_match"] == 50 and scores["mistakes"]["rows"] == 1
    assert "code,C O D E,C O D," in (home / "wrong.csv").read_text()
    with pytest.raises(UserError, match="--output"):
        evaluate(new, output=new)


def test_a_later_task_may_start_from_the_first_and_changes_no_answer(searched, home):
    other = write_words(home / "other.tsv", 200, 1, silent="o")
    given = {"from_run": home / "run", "tasks": other, "run_dir": home / "both", "trials": 1}
    result = run_continual(ContinualSettings(**given, retrain_epochs=2), export=False)
    spec = json.loads((home / "both/models/other.json").read_text())
    chosen = [member["choices"].get("reads") for member in spec["members"]]
    assert result["backward_transfer"] == 0 and chosen == ["words"]
    with pytest.raises(UserError, match="--method=joint does not work for sources with targets"):
        resolve(ContinualSettings(tasks=other, run_dir="-", method="joint"))


def test_the_estimator_fits_scores_and_is_loaded(searched, home):
    X, new = words(400), words(30, 5)
    model = Seq2Seq(cell="parallel", retrain_epochs=6, verbose=False, **SMALL)
    model = pickle.loads(pickle.dumps(model.fit(X, list(map(sounds, X)))))
    assert model.score(new, list(map(sounds, new))) > 0.7
    assert model.score(["bad", "code"], ["B A D", "no"], sample_weight=[3, 1]) == 0.75
    assert len(set(model.annotate(["bad"], top_k=2)[0].values())) == 4
    assert isinstance(loaded := load(home / "run"), Seq2Seq) and loaded.predict(["bad"]) == [
        "B A D"
    ]
    with pytest.raises(UserError, match=r"y\[1\]"):
        Seq2Seq().fit(["a", "b"], ["A", None])


def test_a_named_t5_is_a_finalist_and_never_joins_another(home):
    flags = {"embeddings": str(write_tiny_t5(home / "t5")), "retrain_epochs": 1, "baselines": ""}
    given = {"tasks": home / "words.tsv", "run_dir": home / "t5-run", "trials": 1}
    search = run_search(SearchSettings(**given, **flags, **SMALL))["search"]
    assert search["trials"][2]["cell"] == f"preset:{home}/t5" and search["trials"][2]["loss"]
    assert len(search["chosen"]) == 1


@pytest.mark.slow
def test_the_papers_searches_work(home):
    small = {"search_rounds": 1, "weight_steps": 5, "controller_steps": 2, "derive_samples": 2}
    small |= {"nodes": 2, "shortlist": 1, "retrain_epochs": 2, **SMALL}
    tasks = [home / "words.tsv", write_words(home / "more.tsv", 200, 1, silent="o")]
    result = run_continual(ContinualSettings(tasks=tasks, run_dir=home / "cas", **small))
    assert result["backward_transfer"] == 0
    assert run_search(SearchSettings(tasks=tasks, run_dir=home / "mas", **small))["method"] == "mas"


@pytest.mark.slow
def test_a_searched_spec_trains_again(searched, home):
    given = {"tasks": home / "words.tsv", "model_spec": home / "run/models/words.json"}
    result = run_train(TrainSettings(**given, run_dir=home / "again"))
    assert result["tasks"]["words"]["test"]["exact_match"] > 85
