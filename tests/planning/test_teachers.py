import json
import random
import shutil

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import SearchSettings, TrainSettings, UserError, run_search, run_train
from casmas_tf.kinds.text import answering
from casmas_tf.kinds.text.data.augmenting import altered_copies
from casmas_tf.kinds.text.distillation import TextStudent
from casmas_tf.kinds.text.model.objectives import objective_of
from casmas_tf.planning.teachers import Teachers
from casmas_tf.running import task_building
from casmas_tf.runs.folder import RunFolder
from tests import pretrained
from tests.kinds.tagging.trips import trips, write_trips
from tests.native import assert_servable
from tests.samples import (
    FILLERS,
    SMALL_RUN,
    SMALL_SEARCH,
    load,
    pet_rows,
    write_records,
    write_rows,
)
from tests.tickets import tickets

CLASSES = ["barks", "hoots", "purrs"]
TEXTS = ("sentence1", "sentence2")


def taught(task, teacher, tmp_path, **options):
    settings = TrainSettings(tasks=task, cell="rnn", run_dir="unused", teacher=teacher, **options)
    data = load(task)
    return Teachers(settings, [data]).teach(data, RunFolder(tmp_path / "run"), train=None)


def sheet(path, rows):
    """Its classes are spelled and ordered otherwise than the task's."""
    lines = [
        (first, second, *("0.9" if name == label else "0.05" for name in CLASSES[::-1]))
        for first, second, label in rows
    ]
    return write_rows(path, lines[::-1], (*TEXTS, "P(Purrs)", "prob_hoots", "BARKS"))


def test_the_loss_is_hintons():
    teacher, logits = np.array([[0.7, 0.3, 0.0]]), np.array([[0.5, -1.0, 2.0]])
    soft, ours = np.cbrt(teacher[0, :2]) / np.cbrt(teacher).sum(), np.exp(logits[0] / 3)
    wanted = 9 * np.sum(soft * np.log(soft / (ours / ours.sum())[:2]))
    objective = objective_of(
        {"classes": CLASSES, "metric": "accuracy", "positive": "", "class_weights": []}
    )
    found = objective.imitation(*(tf.constant(x, tf.float32) for x in (teacher, logits)), 3.0)
    assert float(found[0]) == pytest.approx(wanted, rel=1e-4)


def test_a_sheet_is_matched_by_texts_and_class_names(pets, tmp_path):
    data = taught(pets, sheet(tmp_path / "teacher.tsv", pet_rows(300, 0)), tmp_path)
    assert [CLASSES[n] for n in data.teaching.answers.argmax(1)] == [r[2] for r in pet_rows(300, 0)]


def test_what_predict_prints_teaches_as_the_run_does(lstm_run, casmas, tmp_path):
    """Also where rows are held out or have no label, so that their places differ."""
    task = write_rows(tmp_path / "pets.tsv", [("a", "b", "-"), *pet_rows(60, 3)])
    (tmp_path / "p.jsonl").write_text(casmas("predict", f"--model={lstm_run}", f"--input={task}"))
    by_file = taught(task, tmp_path / "p.jsonl", tmp_path / "1").teaching
    by_run = taught(task, lstm_run, tmp_path / "2").teaching
    assert len(by_run.answers) < 50 and by_run.record["test"]["accuracy"] > 80
    np.testing.assert_allclose(by_file.answers, by_run.answers, atol=1e-5)


def test_three_classes_teach_two(tmp_path):
    rows = [(f"a {n}", "b", ["entailment", "not_entailment"][n % 2]) for n in range(20)]
    shares = {"neutral": 0.5, "contradiction": 0.3, "entailment": 0.2}
    file = write_records(tmp_path / "p.jsonl", [{"probabilities": shares}] * 20)
    answers = taught(write_rows(tmp_path / "rte.tsv", rows), file, tmp_path).teaching.answers
    np.testing.assert_allclose(answers, [[0.2, 0.8]] * 17)


def test_a_student_learns_from_unlabelled_pairs_what_the_labels_lack(tmp_path):
    known = [row for row in pet_rows(200, 0) if "owl" not in row[1]]
    known += [("the dog", f"old raven {n}", "hoots") for n in range(3)]
    extra = pet_rows(300, 7)
    for name, rows in {"train": known, "dev": pet_rows(60, 1), "test": pet_rows(80, 2)}.items():
        write_rows(tmp_path / f"pets/{name}.tsv", rows)
    options = {
        "teacher": sheet(tmp_path / "teacher.tsv", known + extra),
        "extra_pairs": write_rows(tmp_path / "extra.tsv", [row[:2] for row in extra], TEXTS),
        **{"tasks": tmp_path / "pets", "cell": "conv", "run_dir": tmp_path / "run", **SMALL_RUN},
    }
    task = run_train(TrainSettings(**options))["tasks"]["pets"]
    assert task["test"]["accuracy"] > 95 and task["examples"]["train"] == len(known)
    assert "unlabelled examples" in (tmp_path / "run/report.html").read_text()
    sheet(tmp_path / "teacher.tsv", [(a, b, "barks") for a, b, _ in known + extra])
    with pytest.raises(UserError, match="its --teacher was another"):
        run_train(TrainSettings(**options))


def test_no_spelling_of_a_held_out_text_enters_the_pile(pets, lstm_run, tmp_path):
    held_out = [one.texts for split in ("validation", "test") for one in load(pets).splits[split]]
    rows = [(first.upper(), f"{second}  ") for first, second in held_out] + [("new", "dog")] * 2
    pile = write_rows(tmp_path / "pile.tsv", rows, TEXTS)
    data = taught(pets, lstm_run, tmp_path, unlabelled_texts=pile)
    assert data.teaching.unlabelled == [("new", "dog")]


def test_under_a_limit_a_search_makes_its_own_teacher(casmas, tmp_path):
    rows = [(row["text"], row["topic"]) for row in tickets(500)]
    task = write_rows(tmp_path / "tickets.tsv", rows[:150], ("text", "label"))
    (pile := tmp_path / "pile.txt").write_text("".join(f"{text}\n" for text, _ in rows))
    flags = ["search", f"--tasks={task}", f"--unlabelled_texts={pile}", f"--run_dir={tmp_path}/run"]
    assert "--max_weights or --max_latency_ms" in casmas(*flags, status=2)

    flags += ["--trials=1", "--retrain_epochs=1", "--baselines=", "--json"]
    student = json.loads(casmas(*flags, "--max_weights=500"))["tasks"]["tickets"]
    teacher = json.loads((tmp_path / "run/teacher/tickets/result.json").read_text())["tasks"]
    assert student["weights"] <= 500 < teacher["tickets"]["weights"]
    assert student["teacher"]["test"] == pytest.approx(teacher["tickets"]["test"], abs=0.01)
    assert 330 < student["teacher"]["unlabelled"] <= 350 and student["test"]["accuracy"] > 60
    assert "drawn from the teacher's" in student["origins"]["validation"]
    labelled = teacher["tickets"]["examples"]
    assert student["examples"]["train"] == labelled["train"] + labelled["validation"]
    assert "--teacher=search:auto" in (tmp_path / "run/settings.flags").read_text()
    assert json.loads(casmas(*flags, "--max_weights=500"))["tasks"]["tickets"] == student


def test_rows_that_the_teacher_has_learned_do_not_validate_the_student(pets, tmp_path):
    pile = write_rows(tmp_path / "pile.tsv", [(f"a {n}", "b") for n in range(4000)], TEXTS)
    settings = TrainSettings(tasks=pets, cell="rnn", run_dir="-", unlabelled_texts=pile, augment=1)
    student = TextStudent(load(pets), settings)
    answers = {"answers": [[0.8, 0.0, 0.2]] * student.question_count}
    assert student.taught(answers).splits == load(pets).splits

    data = student.taught({**answers, "knows_validation": True})
    labels = [example.label for example in data.splits["validation"]]
    assert len(labels) == 400 and 60 < labels.count("purrs") < 100 and "hoots" not in labels
    assert len(data.teaching.answers) == len(data.training_texts)
    assert not {example.texts for example in data.splits["validation"]} & {*data.training_texts}
    assert list(data.learned_examples()) == list(load(pets).learned_examples())


def test_a_tagger_learns_the_sentences_that_its_teacher_has_tagged(casmas, tmp_path):
    task, sentences = write_trips(tmp_path / "trips"), trips(30, 7) + trips(40, 2)
    (pile := tmp_path / "pile.txt").write_text("".join(" ".join(a) + "\n" for a, _ in sentences))
    flags = ["train", f"--tasks={task}", "--cell=linear", "--json"]
    teacher = json.loads(casmas(*flags, f"--run_dir={tmp_path}/teacher"))["tasks"]["trips"]
    flags += [f"--run_dir={tmp_path}/student", f"--teacher={tmp_path}/teacher"]
    assert "needs --unlabelled_texts" in casmas(*flags, status=2)
    student = json.loads(casmas(*flags, f"--unlabelled_texts={pile}"))["tasks"]["trips"]
    new = sum(len(set(tags)) > 1 for _, tags in sentences[:30])  # The others are the test's.
    assert student["teacher"]["unlabelled"] == new and student["examples"]["train"] == 200 + new
    assert student["teacher"]["test"] == teacher["test"] and student["test"]["span_f1"] > 80


def test_the_weight_shares_the_loss_between_labels_and_teacher(pets, tmp_path):
    def loss(data):
        task = task_building.new_task(
            data, "conv", TrainSettings(tasks=pets, cell="conv", run_dir="x")
        )
        return float(task.loss(task.batch("train", tf.range(20)), tf.constant([0, 0])))

    file = sheet(tmp_path / "teacher.tsv", pet_rows(300, 0))
    mixed, theirs = (loss(taught(pets, file, tmp_path, teacher_weight=w)) for w in (0.25, 1))
    assert abs(theirs - loss(load(pets))) > 0.05
    assert mixed == pytest.approx(0.75 * loss(load(pets)) + 0.25 * theirs, rel=1e-5)


def test_the_teacher_is_asked_once(pets, lstm_run, tmp_path, monkeypatch):
    first = taught(pets, lstm_run, tmp_path, augment=2).teaching
    monkeypatch.delattr(answering, "answers")
    again = taught(pets, lstm_run, tmp_path, augment=2).teaching
    assert len(first.answers) == 300 + len(first.unlabelled) > 600
    assert np.array_equal(first.answers, again.answers) and first.unlabelled == again.unlabelled


def test_altered_copies_do_not_make_a_word_of_one_row_common(lstm_run, tmp_path):
    rows = [(f"the name{n} dog", *row[1:]) for n, row in enumerate(pet_rows(40, 0))]
    data = taught(write_rows(tmp_path / "a.tsv", rows), lstm_run, tmp_path, augment=3)
    assert sum("name" in first for first, _ in data.teaching.unlabelled) > 40
    task = task_building.searchable_task(data, SearchSettings(tasks="x", run_dir="x"), {})
    assert "dog" in task.description["words"] and "name" not in str(task.description["words"])


def test_altered_copies_are_new_and_keep_their_marked_words():
    examples = [(f"{a} [[old {n}]]", b) for n, (a, b, _) in enumerate(pet_rows(50, 0))]
    copies = altered_copies(examples, 3, seed=0)
    assert 100 < len(copies) == len({*copies} - {*examples}) <= 150
    assert all(first.count("[[old") == 1 and second for first, second in copies)
    assert copies != altered_copies(examples, 3, seed=1)


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"probabilities": {"barks": 1, "hoots": 0, "purrs": 0}}] * 299, "It has 299"),
        ([{"probabilities": {"yes": 1, "no": 0}}], "has no class 'barks'"),
        ([{"probabilities": [0.2, 0.3, 0.5]}], "must name the classes"),
        ([{"barks": 3.1, "hoots": -1, "purrs": 0}], "Put logits through a softmax"),
        ([{"barks": "high", "hoots": 0, "purrs": 0}], "line 1: expected a number"),
        ([{"label": "barks"}], "needs a column of probabilities"),
        ([{"first": "a", "second": "b", "barks": 1, "hoots": 0, "purrs": 0}], "no answer to 300"),
    ],
)
def test_a_bad_file(pets, tmp_path, records, message):
    with pytest.raises(UserError, match=message):
        taught(pets, write_records(tmp_path / "teacher.jsonl", records), tmp_path)


def test_other_mistakes_show_before_a_folder_is_made(pets, gru_run, casmas, tmp_path):
    def error(*flags, task=pets):
        given = [f"--tasks={task}", "--cell=rnn", f"--run_dir={tmp_path}/run", *flags]
        return casmas("train", *given, status=2)

    assert "only with a --teacher" in error("--augment=2")
    assert "--teacher: there is no folder" in error("--teacher=nowhere")
    assert "has no class 'barks'" in error("--teacher=sick-classifier")
    assert "is for captions" in error("--teacher=msrvtt-captioner")
    assert "is for texts" in error("--teacher=sick-classifier", task="synthetic/shapes")
    assert "--split_seed=7" in error(f"--teacher={gru_run}", task=pets / "train.tsv")
    write_rows(tmp_path / "swapped/train.tsv", pet_rows(50, 9))
    shutil.copy(pets / "train.tsv", tmp_path / "swapped/test.tsv")
    assert "could pass their labels on" in error(f"--teacher={gru_run}", task=tmp_path / "swapped")
    assert "needs settings of its own" in error("--baselines=hf://a/b")
    assert not (tmp_path / "run").exists()


def test_a_search_follows_its_teacher(pets, tmp_path):
    """This one calls every owl a cat."""
    rows = [(a, b, label.replace("hoots", "purrs")) for a, b, label in pet_rows(300, 0)]
    options = {"teacher": sheet(tmp_path / "teacher.tsv", rows), "teacher_weight": 1}
    options |= {"tasks": pets, "run_dir": tmp_path / "run", "baselines": "", **SMALL_SEARCH}
    result = run_search(SearchSettings(**options))
    assert {one["predicted"] for one in result["tasks"]["pets"]["confusion"]} == {"barks", "purrs"}
    assert result["search"]["history"][0]["loss"] != pytest.approx(np.log(3), abs=0.05)


def test_a_pretrained_teacher_gets_a_run_of_its_own(tmp_path):
    data = write_rows(tmp_path / "pets.tsv", pet_rows(60, 0))
    options = {
        "cell": "conv",
        "units": 8,
        "retrain_epochs": 1,
        "teacher": pretrained.bert(tmp_path),
    }
    result = run_train(TrainSettings(tasks=data, run_dir=tmp_path / "run", **options))
    teacher = json.loads((tmp_path / "run/teacher/pets/result.json").read_text())["tasks"]["pets"]
    assert teacher["test"] == result["tasks"]["pets"]["teacher"]["test"]
    assert list(teacher["exports"]) == ["model"]


@pytest.mark.slow
def test_a_pretrained_teacher_is_fine_tuned_in_a_run_of_its_own(tmp_path, casmas):
    """Some texts name no animal, so the model cannot take one animal's absence for the other."""
    pets, generator = tmp_path / "pets", random.Random(0)
    sounds = {"dog": "barks", "cat": "purrs", "": "silent"}
    for split, count in {"train": 450, "dev": 60, "test": 60}.items():
        animals = generator.choices(list(sounds), k=count)
        texts = [" ".join([*generator.choices(FILLERS, k=3), one]).strip() for one in animals]
        rows = [("the dog", text, sounds[one]) for text, one in zip(texts, animals, strict=True)]
        write_rows(pets / f"{split}.tsv", rows)
    flags = [f"--tasks={pets}", f"--run_dir={tmp_path}/run", "--cell=conv", "--batch_size=8"]
    printed = casmas("train", *flags, f"--teacher={pretrained.TINY_BERT}", "--json")
    teacher = tmp_path / "run/teacher/pets"
    own = json.loads((teacher / "result.json").read_text())["tasks"]["pets"]
    assert own["test"] == json.loads(printed)["tasks"]["pets"]["teacher"]["test"]
    assert own["test"]["accuracy"] > 80 and list(own["exports"]) == ["model"]
    assert_servable(teacher / "export/pets/1")
    for pet in ("cat", "dog"):
        texts = ["--first=the dog", f"--second=old brown {pet}"]
        printed = casmas("explain", f"--model={teacher}", *texts)
        assert f'Strongest: "{pet}"' in printed and "by occlusion alone" in printed
    assert "4,3" in casmas("compare", teacher, tmp_path / "run", "--leaderboard")


@pytest.mark.slow
@pytest.mark.parametrize("make", [pretrained.albert, pretrained.gpt2, pretrained.t5])
def test_other_families_are_fine_tuned_too(make, pets, tmp_path):
    options = {**SMALL_RUN, "cell": make(tmp_path), "retrain_epochs": 10}
    task = run_train(TrainSettings(tasks=pets, run_dir=tmp_path / "run", **options))["tasks"][
        "pets"
    ]
    assert task["history"][-1]["loss"] < 0.8 * task["history"][0]["loss"]


def test_fine_tuning_leaves_no_trace_of_a_piece_that_only_one_row_has(tmp_path):
    rows = [*pet_rows(40, 0), ("the smith", "smith jones", "barks"), ("jones", "a dog", "barks")]
    for split, own in {"train": rows, "dev": pet_rows(20, 1), "test": pet_rows(20, 2)}.items():
        write_rows(tmp_path / f"pets/{split}.tsv", own)
    data, cell = load(tmp_path / "pets"), f"preset:{pretrained.bert(tmp_path, 'smith', 'jones')}"
    settings = TrainSettings(tasks="pets", cell=cell, run_dir="run", dropout=0, tokenizer=3)
    task = task_building.new_task(data, cell, settings)
    encoder = task.preprocessor.reader.encoder
    assert encoder.is_exact
    with tf.GradientTape() as tape:
        loss = task.loss(task.batch("train", tf.range(task.size("train"))), [0, 0])
    gradient = tf.convert_to_tensor(tape.gradient(loss, encoder.embedding.embeddings.value))
    moved = dict(zip(encoder.pieces, gradient.numpy().any(axis=1), strict=True))
    assert [moved[piece] for piece in ("smith", "jones", "[CLS]")] == [False, True, True]
