import contextlib
import signal

import pytest

from casmas_tf import TrainSettings
from casmas_tf.data.sources import Source
from casmas_tf.planning.resolve import resolve
from casmas_tf.running import driver
from casmas_tf.training import devices


class Seen(Exception):
    pass


@pytest.mark.parametrize("owns_process", [True, False])
def test_only_the_owner_of_the_process_sets_it_up(owns_process, tmp_path, monkeypatch):
    setups = []

    def note(*arguments, **options):
        setups.append(arguments)
        return contextlib.nullcontext()

    def look(*arguments):
        raise Seen(signal.getsignal(signal.SIGTERM))

    for name in ("configure_devices", "memory_for", "old_objects_frozen"):
        monkeypatch.setattr(devices, name, note)
    monkeypatch.setattr(driver, "_find_and_train", look)
    settings = TrainSettings(tasks="nowhere", cell="linear", run_dir=tmp_path)
    plan = resolve(settings, [Source.parse("synthetic/logic")])
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with pytest.raises(Seen) as seen:
            driver.run(plan, owns_process=owns_process)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(setups) == (3 if owns_process else 0)
    assert (seen.value.args[0] != signal.SIG_DFL) == owns_process
