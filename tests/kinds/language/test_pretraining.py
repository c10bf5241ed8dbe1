import json
import random

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import TrainSettings, run_train
from casmas_tf.backbone.frozen_encoders import load_encoder
from casmas_tf.cells.choice import resolve_cell
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.kinds.registry import load_data
from casmas_tf.running.task_building import new_task
from casmas_tf.training.trainer import Trainer

# Only the unlabelled text tells which names are those of birds.
BIRDS, FISH = ([f"{kind}{n}" for n in range(12)] for kind in "xy")
VERBS = dict.fromkeys(BIRDS, "flies") | dict.fromkeys(FISH, "swims")
NAMES = {"train": BIRDS[:6] + FISH[:6], "validation": BIRDS[6:9] + FISH[6:9]}
NAMES["test"] = BIRDS[9:] + FISH[9:]
SMALL = {"units": 12, "batch_size": 8, "dropout": 0.0, "learning_rate": 0.02, "retrain_epochs": 4}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretraining")
    names = random.Random(0).choices(list(VERBS), k=1000)
    (folder / "text.txt").write_text("".join(f"the {one} {VERBS[one]} off\n" for one in names))
    for kind in ("labels", "tags"):
        (folder / kind).mkdir()
        for split, names in NAMES.items():
            texts = [(name, ["the", name, *["off"] * n]) for name in names for n in range(4)]
            rows = [
                {"text": " ".join(tokens), "label": VERBS[name]}
                if kind == "labels"
                else {"tokens": tokens, "tags": [VERBS.get(one, "other") for one in tokens]}
                for name, tokens in texts
            ]
            (folder / kind / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    given = {"tasks": folder / "text.txt", "run_dir": folder / "model", "max_tokens": 10}
    given["data_version"] = 1  # The scores below depend on the very lines that are learned.
    run_train(TrainSettings(**given, **SMALL, cell="gru", language_layers=2, both_directions=True))
    return folder


def test_each_direction_reads_only_its_own_side_of_a_token(home):
    encoder = load_encoder(str(home / "model"))
    assert (encoder.layers, encoder.width) == (3, 24)
    texts = ["the x0 flies", "the X0 swims off", "off x0 flies"]
    same, after, before = encoder.layer_states(encoder.split(texts)).numpy()[[1, 4, 8]]
    assert np.array_equal(same[0], after[0]) and np.array_equal(same[0], before[0])
    for other, changed in ((after, slice(12, 24)), (before, slice(12))):
        differs = np.abs(same - other)[1:] > 1e-5
        assert differs[:, changed].any(axis=1).all() and differs.sum() == differs[:, changed].sum()


@pytest.mark.parametrize(("kind", "flag"), [("labels", "cell"), ("tags", "embeddings")])
def test_a_pretrained_model_knows_words_that_the_labels_lack(home, casmas, kind, flag):
    flags = {"cell": "gru", flag: str(home / "model"), "run_dir": home / f"{kind}-run"}
    result = run_train(TrainSettings(tasks=home / kind, **flags, **SMALL))
    assert result["tasks"][kind]["test"]["accuracy"] == 100
    printed = casmas("evaluate", f"--model={flags['run_dir']}", f"--tasks={home / kind}", "--json")
    assert json.loads(printed)["tasks"][kind]["test"]["accuracy"] == 100


def test_fine_tuning_unfreezes_a_layer_each_epoch_and_moves_lower_layers_less(home):
    cell = resolve_cell(str(home / "model"))
    settings = TrainSettings(tasks=home / "tags", run_dir="unused", cell=cell, **SMALL)
    task = new_task(load_data(Source.parse(str(home / "tags")), settings), cell, settings)
    trainer = Trainer(task, settings, seed=0)
    layers = [task.variables[f"shared/encoder/layer_{layer}/0"] for layer in (2, 1, 0)]
    for epoch in range(4):
        before = [one.numpy() for one in layers]
        trainer.step(tf.constant(epoch * trainer.epoch_steps, tf.int64))
        moves = [np.abs(new.numpy() - old).max() for new, old in zip(layers, before, strict=True)]
        assert [move > 0 for move in moves] == [depth < epoch for depth in range(3)]
        if epoch:  # Adam's first step is as large as its learning rate.
            assert moves[epoch - 1] == pytest.approx(0.02 / 2.6**epoch, rel=0.01)


def test_only_a_language_model_is_an_encoder(home, tmp_path):
    card = tmp_path / "export/other/1/assets.extra/casmas.json"
    card.parent.mkdir(parents=True)
    card.write_text('{"format": 1, "task": "other"}')
    with pytest.raises(UserError, match="is not a language model"):
        load_encoder(str(tmp_path))
    with pytest.raises(UserError, match="only for language models"):
        run_train(
            TrainSettings(tasks=home / "labels", run_dir=tmp_path / "run", cell="transformer_xl")
        )
