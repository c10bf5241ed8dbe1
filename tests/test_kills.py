import random
import signal
import time

from tests.samples import outcome


def test_a_search_killed_at_random_moments_ends_as_an_unbroken_one(search_run, start, tmp_path):
    """It writes a checkpoint after every step, so that a kill is likely to hit a write."""
    search = ["search", f"--flagfile={search_run}/settings.flags", f"--run_dir={tmp_path}"]
    search.append("--checkpoint_seconds=0")
    moments = random.Random(0)
    for stage in ("search", "train"):
        process = start(search)
        process.wait_until((tmp_path / f"checkpoints/{stage}.npz").exists)
        time.sleep(moments.uniform(0, 0.2))
        process.kill()
        assert "damaged" not in process.ended(-signal.SIGKILL)[1]
    assert "damaged" not in start(search).ended()[1]
    assert outcome(tmp_path) == outcome(search_run)
