import errno
import os
import signal

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import UserError, interrupts
from casmas_tf.reports.tensorboard import Board
from casmas_tf.runs.archives import Archive, latest_archive, write_archive
from casmas_tf.runs.checkpoints import Checkpoints
from casmas_tf.runs.stage_records import remembered
from casmas_tf.training.loop import Loop, Phase
from tests.samples import contents

WHOLE = 123456.0


def run(path, before=lambda number: None, seconds=0):
    """Appends the digits 1 to 6 to a variable. Returns it, and the steps that it has taken."""
    digits, taken = tf.Variable(0.0), []

    def step(number):
        before(int(number))
        taken.append(int(number))
        return {"digits": digits.assign(10 * digits + int(number) + 1)}

    checkpointer = Checkpoints(path, {"weights": {"digits": digits}}, seconds=seconds)
    with interrupts.handled():
        Loop([Phase("weights", 3, step)], epochs=2).run([checkpointer])
    return float(digits), taken


def signals(at, *numbers):
    return lambda step: [signal.raise_signal(number) for number in numbers if step == at]


@pytest.fixture(autouse=True)
def as_in_a_terminal():
    """A shell's background jobs ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def broken_off(tmp_path):
    """After four steps, with a checkpoint before each."""
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "train.npz", signals(3, signal.SIGINT))
    return tmp_path / "train.npz"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("step", [1, 2, 5])
def test_a_signal_lets_the_step_end_and_saves_it(tmp_path, number, step):
    handler = signal.getsignal(number)
    with pytest.raises(interrupts.Interrupted) as stop:
        run(tmp_path / "train.npz", signals(step, number), seconds=1000)
    assert stop.value.number == number and signal.getsignal(number) == handler
    assert run(tmp_path / "train.npz") == (WHOLE, list(range(step + 1, 6)))


def test_a_second_signal_does_not_wait(tmp_path):
    with pytest.raises(interrupts.Interrupted):
        run(tmp_path / "train.npz", signals(2, signal.SIGINT, signal.SIGINT), seconds=1000)
    assert not contents(tmp_path)


def test_a_programs_own_handler_stays(tmp_path):
    heard = []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    try:
        assert run(tmp_path / "train.npz", signals(1, signal.SIGTERM))[0] == WHOLE and heard
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(broken_off, kept, caplog):
    broken_off.write_bytes(broken_off.read_bytes()[:kept])
    assert run(broken_off) == (WHOLE, [3, 4, 5])
    assert f"{broken_off} is damaged. Going back" in caplog.text


def test_no_changed_byte_passes_for_a_good_checkpoint(tmp_path):
    path, old, new = tmp_path / "one.npz", np.zeros(3, "float32"), np.ones(3, "float32")
    for values in old, new:
        write_archive(path, Archive({"w": values}, {"last": int(values[0])}), keep_previous=True)
    files, fallbacks = contents(tmp_path), 0
    for place in range(len(files[path])):
        for file, content in files.items():
            file.write_bytes(content)
        changed = bytearray(files[path])
        changed[place] ^= 0x09
        path.write_bytes(changed)
        arrays, header = latest_archive(path, "")
        assert arrays["w"].tobytes() == (new if header["last"] else old).tobytes()
        fallbacks += not header["last"]
    assert fallbacks > len(files[path]) / 2


def test_a_kill_between_the_two_renames_loses_one_checkpoint(broken_off):
    broken_off.unlink()
    assert run(broken_off) == (WHOLE, [3, 4, 5])


def test_two_damaged_checkpoints_are_an_error_with_a_remedy_that_works(broken_off):
    for path in contents(broken_off.parent):
        path.write_bytes(b"rubbish")
    with pytest.raises(UserError, match=r"train\.npz is damaged.*Delete it"):
        run(broken_off)
    broken_off.unlink()
    assert run(broken_off) == (WHOLE, list(range(6)))


def test_a_checkpoint_from_the_future_is_left_alone(broken_off):
    write_archive(broken_off, Archive({}, {"format": 2}))
    before = contents(broken_off.parent)
    with pytest.raises(UserError, match="Upgrade casmas"):
        run(broken_off)
    assert contents(broken_off.parent) == before


def test_a_damaged_record_is_made_again(tmp_path, caplog):
    (tmp_path / "search.json").write_text('{"format": 1, "ce')
    assert remembered(tmp_path / "search.json", dict, lambda: {"cell": "tanh"}) == {"cell": "tanh"}
    assert "done again" in caplog.text


def test_a_full_disk_leaves_both_checkpoints(broken_off, monkeypatch):
    def fill(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(broken_off.parent)
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"No space.*free some"):
        patch.setattr(np, "savez", fill)
        run(broken_off)
    assert contents(broken_off.parent) == before
    assert run(broken_off) == (WHOLE, [4, 5])


def test_a_board_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"Cannot write .*file/train"):
        Board(tmp_path / "file/train")
