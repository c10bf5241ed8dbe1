import runpy

from tests.manual import ROOT


def main_of(name):
    return runpy.run_path(ROOT / "examples" / name)["main"]


def test_the_forecaster_beats_the_last_value():
    small = {"search_rounds": 1, "weight_steps": 10, "controller_steps": 1, "derive_samples": 2}
    assert main_of("time_series.py")(nodes=2, shortlist=1, retrain_epochs=4, **small) < 0.6


def test_a_hand_written_loop_trains_the_controller():
    learned, uniform = main_of("controller_loop.py")()
    assert uniform < 2 * learned < 0
