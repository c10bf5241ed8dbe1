"""A model search that starts from a pretrained encoder."""

import dataclasses
import json

import huggingface_hub
import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import SearchSettings, TextClassifier, TrainSettings, UserError, load, run_search
from casmas_tf.backbone import choosing, files
from casmas_tf.cli.main import parse_flags, to_settings
from casmas_tf.data.sources import Source
from casmas_tf.interrupts import Interrupted
from casmas_tf.kinds.registry import load_data
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.pretrained.pieces import EncodedCorpus
from casmas_tf.models.blending import Blend
from casmas_tf.planning.resolve import resolve
from casmas_tf.running.model_search import choosing as search_choosing
from casmas_tf.running.model_search import fine_tuning
from casmas_tf.running.model_search.blends import HeldOutOutputs, blend_of
from casmas_tf.running.model_search.members import fresh, train_member
from casmas_tf.running.stages import Stages
from casmas_tf.running.task_building import searchable_task
from casmas_tf.spaces.model_spec import with_choices
from casmas_tf.training.progress import Progress
from tests.backbone.tiny import LAYERS, PIECES, WIDTH
from tests.portable import AWKWARD, assert_same_answers, converted
from tests.samples import pet_rows, write_rows


def read(path):
    return json.loads(path.read_text())


@pytest.fixture
def offline(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionError("no network")

    files._from_hub.cache_clear()
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *a, **k: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)


def test_auto_is_the_default_of_a_model_search_alone(pets, tiny_encoder, tmp_path, monkeypatch):
    def planned(**flags):
        return resolve(SearchSettings(tasks=pets, run_dir=tmp_path, **flags)).settings

    monkeypatch.setattr(choosing, "is_english", lambda texts: True)
    monkeypatch.setattr(choosing, "ENGLISH", choosing.Default(str(tiny_encoder), 5000))
    assert (SearchSettings.embeddings, TrainSettings.embeddings) == ("auto", "learned")
    usual = planned(embeddings="auto")
    assert (usual.embeddings, usual.baselines) == (str(tiny_encoder), ("linear", "frozen"))
    small = planned(embeddings="auto", max_weights=4000)
    assert (small.embeddings, small.baselines) == ("learned", ("linear", "lstm"))
    frozen = resolve(TrainSettings(tasks=pets, run_dir=tmp_path, cell="frozen"))
    assert frozen.settings.embeddings == str(tiny_encoder)


def test_without_the_default_encoder_a_search_says_so_and_learns_its_vectors(
    offline, pets, tmp_path, caplog
):
    flags = {"tasks": pets, "run_dir": tmp_path, "trials": 1, "retrain_epochs": 1, "baselines": ""}
    result = run_search(SearchSettings(embeddings="auto", units=8, **flags))
    assert [trial["origin"] for trial in result["search"]["trials"]] == ["linear", "portfolio"]
    for said in (caplog.text, result["tasks"]["pets"]["notes"][0]):
        assert "pretrained encoder could not be had" in said and "no network" in said
    assert resolve(SearchSettings(embeddings="auto", **flags)).settings.embeddings == "learned"


def test_an_encoder_that_was_named_or_is_needed_must_be_had(offline, pets, tmp_path):
    flags = {"tasks": pets, "run_dir": tmp_path}
    with pytest.raises(UserError, match="Cannot download hf://a/b: no network"):
        resolve(SearchSettings(embeddings="hf://a/b", **flags))
    with pytest.raises(UserError, match="Cannot download hf://sentence-transformers"):
        resolve(TrainSettings(cell="frozen", **flags))
    with pytest.raises(UserError, match="frozen needs a pretrained encoder"):
        resolve(SearchSettings(embeddings="learned", baselines="frozen", **flags))


def test_a_search_tries_every_sort_of_member_and_counts_the_encoders_weights(encoder_run):
    result = read(encoder_run / "result.json")
    trials = result["search"]["trials"]
    assert [trial["cell"] for trial in trials[:4]] == ["linear", "frozen", "frozen", "tuned"]
    assert [trial["choices"]["pairs"] for trial in trials[3:5]] == ["together", "apart"]
    assert "states" in [trial["choices"].get("tokens") for trial in trials]
    assert all(trial["outcome"] == "finished" for trial in trials)
    assert trials[1]["weights"] > trials[1]["frozen_weights"] > trials[3]["frozen_weights"]
    assert trials[3]["frozen_weights"] > len(PIECES) * WIDTH
    assert trials[3]["choices"]["layers"].endswith(str(LAYERS - 1))
    assert [row["name"] for row in result["tasks"]["order"]["comparison"]][1:] == [
        "linear",
        "frozen",
    ]


def test_a_search_broken_off_in_its_fine_tuning_resumes_exactly(encoder_run, tmp_path, monkeypatch):
    flags = [f"--flagfile={encoder_run}/settings.flags", f"--run_dir={tmp_path}"]
    settings = to_settings(SearchSettings, parse_flags("search", SearchSettings, flags))
    ended = []

    def breaking(self, epoch, logs):
        ended.append(self.params["epochs"])
        if ended[-1] == ended.count(1) == 1:  # The first pass that learns the validation rows too.
            raise Interrupted(2)

    monkeypatch.setattr(Progress, "on_epoch_end", breaking)
    with pytest.raises(Interrupted):
        run_search(settings)
    assert run_search(settings) == run_search(dataclasses.replace(settings, run_dir=encoder_run))
    assert len(ended) == 11  # Two fine-tunings have five passes each, and one was broken off.


def prepared(path, encoder, **flags):
    settings = SearchSettings(tasks=path, run_dir="unused", embeddings=encoder, **flags)
    return searchable_task(load_data(Source.parse(str(path)), settings), settings, {}), settings


def test_with_few_rows_heads_are_cross_validated_and_each_text_is_encoded_once(
    tiny_encoder, tmp_path, monkeypatch
):
    """The labels are random, so only a head that has seen a row can be right about it."""
    generator, encoded, keep = np.random.default_rng(0), [], EncodedCorpus._keep
    rows = [(f"{a} {b}", generator.choice(["x", "y"])) for a, b, _ in pet_rows(200, 0)]
    task, settings = prepared(write_rows(tmp_path / "a.tsv", rows, ("text", "label")), tiny_encoder)
    monkeypatch.setattr(EncodedCorpus, "_keep", lambda *a: (encoded.extend(a[1]), keep(*a)))
    monkeypatch.setattr("casmas_tf.kinds.text.pretrained.heads._RIDGE_INVERSE_PENALTIES", [1e4])
    judge, stages = task.validation.crossed, Stages(tmp_path, tmp_path)
    for spec in fine_tuning.heads([task], np.inf)["members"]:
        trained = train_member(own := fresh(task, spec, settings), settings, stages)
        assert len(trained.crossed) == task.size("train") + task.size("validation")
        assert judge.score(trained.crossed) < 65
        if "random_features" in spec["choices"]:  # It has ended by learning every row.
            outputs = own.preprocessor.outputs(own, own.examples["validation"], own.validation.rows)
            assert task.validation.score(outputs) > 90 > task.validation.score(trained.outputs)
    assert len(encoded) == len(set(encoded)) > 150


def test_a_fine_tuning_whose_step_would_take_too_much_memory_gets_smaller_batches(
    tiny_encoder, pets, monkeypatch
):
    task, _ = prepared(pets, tiny_encoder)
    usual = fine_tuning.recipe([task])["choices"]
    states = 2 * task.description["backbone"]["mean_tokens"] * LAYERS * WIDTH
    monkeypatch.setattr(fine_tuning, "_MOST_STATES_A_STEP", 9 * states)
    smaller = fine_tuning.recipe([task])["choices"]
    assert (usual["batch_size"], smaller["batch_size"]) == (16, 8)
    assert smaller["learning_rate"] < usual["learning_rate"]


def test_an_adversarial_step_raises_the_loss_in_training_alone(tiny_encoder, pets):
    task, settings = prepared(pets, tiny_encoder)
    plain = fresh(task, fine_tuning.recipe([task]), settings)
    member = plain.members[0]
    member.first_lesson(plain)
    batch, seed = plain.batch("train", tf.range(16, dtype=tf.int64)), tf.constant([0, 0], tf.int64)
    losses = []
    for size in (0.0, 0.01, 0.02):
        member.choose(adversarial=size)
        losses.append(float(plain.loss(batch, seed)))
    assert losses[0] < losses[1] < losses[2]
    assert float(member.loss(batch, plain.objective, None)) == losses[0]


def test_a_fine_tuning_that_is_cut_short_takes_plain_steps_and_counts_its_last_pass(
    tiny_encoder, pets
):
    task, _ = prepared(pets, tiny_encoder)
    member = with_choices(fine_tuning.recipe([task]), adversarial=0.5, epochs=2)
    epoch = 24 * 16 * task.seconds_an_example(member)
    with_last_pass = fine_tuning.within_seconds([task], member, 3.01 * epoch)["choices"]
    assert (with_last_pass["epochs"] + 1) * with_last_pass["epoch_steps"] == 3 * 24
    task.validation.crossed = None
    assert fine_tuning.within_seconds([task], member, 3.4 * epoch) == member
    short = fine_tuning.within_seconds([task], member, 3.01 * epoch)["choices"]
    assert (short["adversarial"], short["epochs"], short["epoch_steps"]) == (0, 3, 24)


def test_lower_layers_learn_more_slowly_under_layer_decay(tiny_encoder, pets):
    task, _ = prepared(pets, tiny_encoder)
    spec = with_choices(fine_tuning.recipe([task]), layer_decay=0.5)
    scales = task.with_members([spec]).members[0].rate_scales
    by_layer = [scales[f"layer_{number}/merge_kernel"] for number in range(LAYERS)]
    assert by_layer[-2:] == [0.5, 1] and scales["head_kernel"] > 1


def test_with_few_rows_the_cross_validated_outputs_weigh_the_members(tiny_encoder, pets):
    task, _ = prepared(pets / "train.tsv", tiny_encoder)
    truths = np.array(task.validation.crossed.labels)[:, None] == np.array(task.data.classes)
    right = 3.0 * truths + np.random.default_rng(0).normal(size=truths.shape)
    wrong, held_out = right[::-1], task.size("validation")
    lucky = HeldOutOutputs("linear", right[-held_out:], np.r_[wrong[:-held_out], right[-held_out:]])
    steady = HeldOutOutputs(
        "frozen", wrong[-held_out:], np.r_[right[:-held_out], wrong[-held_out:]]
    )
    weights = blend_of(task.validation, [lucky, steady]).weights
    assert weights[1] > 3 * weights[0]


@pytest.mark.parametrize("labels", [["1.5", "2.5", "7.25"], ["a", "a|b", "c"]])
def test_the_members_learn_scores_and_label_sets_from_a_further_column(
    labels, tiny_encoder, tmp_path
):
    rows = [(a, str(n % 3), labels[n % 3]) for n, (a, _, _) in enumerate(pet_rows(150, 0))]
    path = write_rows(tmp_path / "a.tsv", rows, ("text", "size", "label"))
    task, settings = prepared(path, tiny_encoder, categorical_columns=["size"])
    tuned = fine_tuning.recipe([task])
    tuned["choices"] |= {"learning_rate": 0.002, "epochs": 3}
    for spec in [*fine_tuning.heads([task], np.inf)["members"][:2], tuned]:
        trained = train_member(fresh(task, spec, settings), settings, Stages(tmp_path, tmp_path))
        assert task.validation.score(trained.outputs) > 90, spec


def test_new_classes_join_the_members_on_the_encoder_without_the_old_rows(
    tiny_encoder, tmp_path, monkeypatch
):
    def rows(animals, count):
        fillers = [first.rsplit(" ", 2)[0] for first, _, _ in pet_rows(count, count)]
        labels = [animals[n % len(animals)] for n in range(count)]
        return [
            f"{label} {n} {text}"
            for n, (text, label) in enumerate(zip(fillers, labels, strict=True))
        ], labels

    monkeypatch.setattr(search_choosing, "choose", lambda *arguments: [0, 3, 4])
    options = {"trials": 1, "retrain_epochs": 1, "units": 8, "verbose": False}
    model = TextClassifier(embeddings=str(tiny_encoder), **options)
    monkeypatch.setattr(Blend, "weights", property(lambda blend: np.maximum(blend[0], 0.01)))
    model.fit(*rows(["dog", "cat"], 120)).partial_fit(*rows(["owl"], 40))
    used = [one["cell"] for one in model.spec_["members"] if one["weight"]]
    assert used == ["linear", "frozen", "tuned", "added"]
    assert model.spec_["members"][-1]["choices"]["features"] == "encoder"
    assert load(model.save(tmp_path / "saved")).score(*rows(["dog", "cat", "owl"], 30)) > 0.9
    _, exported = converted(tmp_path / "saved", tmp_path / "onnx", "onnx")
    assert_same_answers(exported, tmp_path / "onnx", [Question((t,)) for t in AWKWARD], 1e-3)
