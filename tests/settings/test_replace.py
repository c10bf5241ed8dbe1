import dataclasses
import pickle

import pytest

from casmas_tf import TrainSettings, TuneSettings
from casmas_tf.planning.ranges import choose_ranges
from casmas_tf.planning.resolve import resolve


def given(settings):
    return {field.name for field in dataclasses.fields(settings) if settings.was_given(field.name)}


def test_replace_adds_the_changed_fields_and_no_others():
    first = TrainSettings(tasks="a", cell="lstm", run_dir="r", units=64)
    second = dataclasses.replace(first, seed=0, dropout=0.5)
    assert given(first) == {"tasks", "cell", "run_dir", "units"}
    assert given(second) == given(first) | {"seed", "dropout"}
    assert given(pickle.loads(pickle.dumps(second))) == given(second)


@pytest.mark.parametrize(
    ("changes", "expected"), [({"seed": 1}, (5e-5, 4)), ({"learning_rate": 0.003}, (0.003, 4))]
)
def test_fine_tuning_keeps_its_defaults_through_replace(pets, changes, expected):
    settings = TrainSettings(tasks=pets, cell="preset:bert", run_dir="r")
    resolved = resolve(dataclasses.replace(settings, **changes)).settings
    assert (resolved.learning_rate, resolved.retrain_epochs) == expected


def test_tuning_keeps_its_flags_through_replace():
    settings = dataclasses.replace(TuneSettings(tasks="a", run_dir="r"), units=32)
    assert list(choose_ranges(settings, "")) == ["learning_rate", "dropout"]
