import shutil

import pytest

from casmas_tf import ContinualSettings, TrainSettings, UserError, run_train
from casmas_tf.planning.resolve import resolve
from tests.samples import SMALL_RUN, pet_rows, write_rows


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A train run whose data had unusual columns, and is gone."""
    folder = tmp_path_factory.mktemp("trained")
    data = write_rows(folder / "pets.tsv", pet_rows(80, 0), ("left", "right", "sound"))
    columns = {"first_column": "left", "second_column": "right", "label_column": "sound"}
    options = {**SMALL_RUN, **columns, "retrain_epochs": 1, "holdout_share": 0.2}
    run_train(
        TrainSettings(tasks=data, cell="tanh,0:relu,0:tanh", run_dir=folder / "run", **options)
    )
    data.rename(folder / "moved.tsv")
    return folder


def plan(trained, **options):
    return resolve(ContinualSettings(from_run=trained / "run", run_dir="unused", **options))


def test_a_train_run_passes_on_what_is_not_named_even_with_the_default_value(trained):
    settings = plan(trained, tasks="synthetic/logic", batch_size=64).settings
    assert (settings.units, settings.nodes, settings.learning_rate) == (8, 3, 0.02)
    assert (settings.batch_size, settings.label_column) == (64, "")


def test_data_that_has_moved_is_split_as_before_and_not_learned_again(trained, caplog):
    assert not plan(trained, tasks="synthetic/logic").earlier_data
    assert "pets will not be rescored" in caplog.text
    found = plan(trained, tasks=[f"pets={trained}/moved.tsv", "synthetic/logic"], holdout_share=0.1)
    assert [data.source.name for data in found.new_data] == ["logic"]
    assert len(found.earlier_data["pets"].splits["test"]) == 19
    assert found.start.tasks["pets"].source.endswith("moved.tsv")


def test_data_that_has_changed_is_not_rescored_but_can_be_learned_again(trained, caplog):
    with pytest.raises(UserError, match=r"no longer at .*pets\.tsv. Give it as --tasks=pets=PATH"):
        plan(trained, update="pets")
    path = shutil.copy(trained / "moved.tsv", trained / "pets.tsv")
    try:
        path.write_text(path.read_text().replace("barks", "woofs"))
        assert not plan(trained, tasks="synthetic/logic").earlier_data
        assert "has changed" in caplog.text
        new_data = plan(trained, update="pets", tasks="more=synthetic/logic").new_data
        assert [data.source.name for data in new_data] == ["pets", "more"]
        assert "woofs" in new_data[0].classes
    finally:
        path.unlink()
