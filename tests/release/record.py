"""Records a release, so that the tests can hold every later version to it.

Run this once, in a checkout of the released commit. It takes about ten minutes:

    .venv/bin/python -m tests.release.record VERSION

Before that, rewrite the commands below to store what is new since the last recorded release.

It writes three files into the new folder `tests/release/VERSION`. Commit them, and never make
them again with later code, because they stand for what users of that release have on their disks.

    stored.tar.xz    runs, exports, zoo entries and Keras files, with the made-up data behind them
    answers.json     what the release answered to each command in `QUESTIONS`
    interface.json   the release's flags, Python names, result keys and export signatures
"""

import contextlib
import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import casmas_tf
from tests import clips, reviews, samples, tickets
from tests.kinds.reading.samples import write_babi, write_squad
from tests.kinds.tagging import trips
from tests.release import interface, stored

# Run files hold absolute paths, so they are made in a folder that says nothing about the machine.
ORIGINAL_FOLDER = Path("/tmp/casmas-format-1")
CELL = "tanh,0:relu"
TRAINING = "--threads=1 --units=8 --learning_rate=0.02 --retrain_epochs=3 --baselines="
SEARCHING = f"{TRAINING} --nodes=2 --trials=1"
STOPPED = f"search --tasks=data/tickets.csv --label_column=topic {SEARCHING}"
SIZED_LANGUAGE = f"--tasks=data/story.txt --kind=language --cell={CELL} {TRAINING} --max_tokens=8"


def again(command, run, tasks, run_dir=""):
    """Returns the command that gives a moved run its stored flags and the new place of its data."""
    flagfile = f"--flagfile=runs/{run}/settings.flags"
    run_dir = run_dir or f"runs/{run}"
    return f"{command} {flagfile} --tasks={tasks} --run_dir={run_dir} --checkpoint_seconds=30"


# Each question is a command, followed by the JSON files to compare when the command has ended.
# The tests ask them in any order, so no question may depend on what another question writes.
QUESTIONS = {
    "open a finished search": [again("search", "pets", "pets=data/pets.tsv")],
    "open a finished tagging search": [again("search", "trips", "data/trips.conll")],
    "open a finished reading search": [again("search", "homes", "data/homes")],
    "open a finished caption search": [again("search", "clips", "data/clips")],
    "resume a search": [
        again("search", "stopped-search", "data/tickets.csv"),
        "runs/stopped-search/examples/*.json",
    ],
    "extend a continual run": [
        "continual --from_run=runs/added --tasks=data/games --trials=1 --threads=1 "
        "--run_dir=new/extended"
    ],
    "train a tagger": ["train --tasks=data/names --cell=linear --threads=1 --run_dir=new/names"],
    "train a reader": ["train --tasks=data/babi --cell=linear --threads=1 --run_dir=new/babi"],
    "evaluate a search": ["evaluate --model=runs/pets --tasks=pets=data/pets.tsv"],
    "evaluate a tagger": ["evaluate --model=runs/trips --tasks=data/trips.conll"],
    "evaluate a reader": ["evaluate --model=runs/homes --tasks=data/homes"],
    "evaluate a captioner": ["evaluate --model=runs/clips --tasks=data/clips"],
    "evaluate a language model": ["evaluate --model=runs/story --tasks=data/story.txt"],
    "evaluate a continual run": ["evaluate --model=runs/added --tasks=data/books"],
    "predict with a search": ["predict --model=runs/pets --input=data/new.tsv"],
    "predict with added classes": [
        "predict --model=runs/added --task=tickets --input=data/new.csv --top_k=2"
    ],
    "predict with a tagger": ["predict --model=runs/trips --input=data/new.txt"],
    "predict with a reader": ["predict --model=runs/homes --input=data/asked.json"],
    "predict with a captioner": ["predict --model=runs/clips --input=data/clips/features/c0.npy"],
    "predict with a language model": ["predict --model=runs/story --input=data/new.txt"],
    "predict with a zoo entry": ["predict --model=trips-model --zoo=zoo --input=data/new.txt"],
    "predict with the bundled classifier": [
        "predict --model=sick-classifier/2 --input=data/new.tsv"
    ],
    "predict with the bundled tagger": ["predict --model=snips-tagger/1 --input=data/new.txt"],
    "predict with the bundled language model": [
        "predict --model=snips-language/1 --input=data/new.txt"
    ],
    "convert a search again": ["export --model=runs/pets --format=onnx --output=onnx"],
    "show zoo entries": ["zoo show pets-model trips-model --zoo=zoo"],
    "show the bundled zoo": [
        "zoo show sick-classifier/2 snips-tagger/1 snips-language/1 msrvtt-captioner/2"
    ],
    "verify zoo entries": ["zoo verify pets-model/1 trips-model/1 --zoo=zoo"],
    "publish beside an earlier publication": ["publish --model=runs/added --serving_dir=serving"],
}
# The export of each kind whose signatures are recorded, after the question that writes it.
EXPORTS = {
    "ensemble": ("resume a search", "runs/stopped-search/export/tickets/1"),
    "all tasks": ("extend a continual run", "new/extended/export/all-tasks/1"),
    "tagger": ("train a tagger", "new/names/export/names/1"),
    "reader": ("train a reader", "new/babi/export/babi/1"),
}


def casmas(*arguments):
    command = [sys.executable, "-m", "casmas_tf", *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def interrupt(command, has_come_far_enough):
    """Starts a run, and stops it with SIGTERM as soon as the condition holds."""
    arguments = [*shlex.split(command), "--checkpoint_seconds=0"]
    with subprocess.Popen([sys.executable, "-m", "casmas_tf", *arguments]) as process:
        while process.poll() is None and not has_come_far_enough():
            time.sleep(0.002)
        process.terminate()
    if process.returncode != 128 + signal.SIGTERM:
        raise RuntimeError(f"The run ended before it could be stopped: {command}")


def write_data(folder):
    """The single files have no splits of their own, so the release has to make them."""
    samples.write_rows(folder / "pets.tsv", samples.order_rows(400, 0))
    samples.write_rows(folder / "new.tsv", samples.order_rows(3, 1))
    rows = tickets.tickets(200)
    for row in rows[::10]:  # Words that occur once.
        row["text"] += f" ref{row['Ticket No']}"
    tickets.write_csv(folder / "tickets.csv", rows)
    more = tickets.tickets(60, seed=1, topics={"card": "plastic", "app": "phone"}, first=201)
    tickets.write_csv(folder / "more.csv", more)
    tickets.write_csv(folder / "new.csv", tickets.tickets(3, seed=2))
    for domain in ("books", "games"):
        reviews.write_domain(folder / domain)
    trips.write_columns(folder / "trips.conll", trips.trips(200, 0))
    trips.write_trips(folder / "names", seed=1)
    (folder / "new.txt").write_text("Ada Okoro flies from Lumia to Sarke.\nPlay some jazz\n")
    write_squad(folder / "homes", count=30)
    write_babi(folder / "babi", [1], count=100)
    context = "Kalomi lives in Tervu Bay, they say. Senka lives in Drolo Bay, they say."
    asked = [{"id": 7, "context": context, "question": "Where does Senka live?"}]
    (folder / "asked.json").write_text(json.dumps(asked))
    clips.feature_task(folder / "clips")
    animals = random.Random(0).choices(list(samples.SOUNDS.items()), k=300)
    lines = (f"At dawn, the old {animal} then {sound}.\n" for animal, sound in animals)
    (folder / "story.txt").write_text("".join(lines), encoding="utf-8")


def write_keras_files():
    import keras

    keras.utils.set_random_seed(0)
    cell = casmas_tf.DagCell(4, casmas_tf.CellSpec.parse("tanh,0:relu,0:sigmoid,1:identity"))
    layers = [keras.Input((None, 8)), keras.layers.Bidirectional(keras.layers.RNN(cell))]
    keras.Sequential(layers).save("cell.keras")
    # The reference cells have no public Python name, but Keras knows them by a registered one.
    sizes = {"CoupledLstmCell": [8], "QuasiRecurrentCell": [8, 8], "RelationalMemoryCell": [8]}
    cells = [keras.saving.get_registered_object(f"casmas>{name}")(*sizes[name]) for name in sizes]
    layers = [keras.layers.RNN(cell, return_sequences=True) for cell in cells]
    keras.Sequential([keras.Input((None, 8)), *layers]).save("reference_cells.keras")
    front_end = casmas_tf.zoo.load_front_end("pets-cell", zoo="zoo")
    trained = keras.layers.RNN(casmas_tf.zoo.load_cell("pets-cell", zoo="zoo"))
    keras.Sequential([front_end, trained]).save("front_end.keras")


def write_stored_files():
    """Does in the working folder what a user of the release might have done."""
    write_data(Path("data"))
    for command in [
        f"search --tasks=pets=data/pets.tsv {SEARCHING} --retrain_epochs=8 --run_dir=runs/pets",
        f"search --tasks=data/trips.conll {SEARCHING} --run_dir=runs/trips",
        f"search --tasks=data/homes {SEARCHING} --max_tokens=30 --run_dir=runs/homes",
        f"search --tasks=data/clips {SEARCHING} --max_words=6 --run_dir=runs/clips",
        f"train {SIZED_LANGUAGE} --run_dir=runs/story",
        f"train --tasks=pets=data/pets.tsv --cell={CELL} {TRAINING} --run_dir=runs/cell",
        f"{STOPPED} --run_dir=runs/tickets",
        "continual --from_run=runs/tickets --tasks=data/books --threads=1 --run_dir=runs/continual",
        "continual --from_run=runs/continual --add_to=tickets --tasks=tickets=data/more.csv "
        "--label_column=topic --threads=1 --run_dir=runs/added",
        "export --model=runs/pets --format=onnx --output=onnx",
        "zoo add pets-model --model=runs/cell --zoo=zoo",
        "zoo add pets-cell --model=runs/cell --part=cell --zoo=zoo",
        "zoo add trips-model --model=runs/trips --zoo=zoo --credit='Made-up data.'",
        "publish --model=runs/added --serving_dir=serving",
    ]:
        casmas(*shlex.split(command))
    for run in ("cell", "tickets", "continual"):  # These have served their purpose.
        shutil.rmtree(f"runs/{run}")
    write_keras_files()
    # The search stops while it trains its network, after the linear path has been fitted.
    checkpoints = Path("runs/stopped-search/checkpoints")
    interrupt(
        f"{STOPPED} --run_dir=runs/stopped-search",
        lambda: len(list(checkpoints.rglob("*.npz"))) > 1,
    )


def write_archive(release):
    def without_the_machine(member):
        # TensorBoard puts the host's name into the name of an event file.
        if "tfevents" not in member.name:
            return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    ORIGINAL_FOLDER.mkdir()
    os.environ["CASMAS_CACHE"] = str(ORIGINAL_FOLDER / "cache")
    try:
        with contextlib.chdir(ORIGINAL_FOLDER):
            write_stored_files()
        with tarfile.open(release / stored.ARCHIVE, "w:xz", preset=9) as archive:
            archive.add(ORIGINAL_FOLDER, ".", filter=without_the_machine)
    finally:
        shutil.rmtree(ORIGINAL_FOLDER)


def write_answers(release):
    """Asks the questions of an unpacked copy, as the tests do."""
    commands = [name.removeprefix("run_") for name in casmas_tf.__all__ if name.startswith("run_")]
    answers, keys = {}, {command: set() for command in commands}
    with tempfile.TemporaryDirectory() as scratch:
        folder = stored.unpack(release, Path(scratch))
        for name, (command, *files) in QUESTIONS.items():
            answers[name] = {"command": command, **stored.ask(casmas, folder, command, files)}
            keys[command.split()[0]] |= interface.result_keys(answers[name]["result"])
        outputs = stored.keras_outputs(folder)
        exports = {
            kind: {
                "question": question,
                "path": path,
                "signatures": interface.describe_signatures(folder / path),
            }
            for kind, (question, path) in EXPORTS.items()
        }
    write_json(release / "answers.json", {"questions": answers, "keras_outputs": outputs})
    description = {
        "flags": {
            name: interface.describe_flags(name, casmas(name, "--helpfull")) for name in commands
        },
        "names": interface.describe_names(),
        "result_keys": {command: sorted(found) for command, found in keys.items() if found},
        "exports": exports,
    }
    write_json(release / "interface.json", description)


def write_json(path, value):
    path.write_text(_formatted(value) + "\n", encoding="utf-8")


def _formatted(value, indent=""):
    """Indents JSON, but keeps every value that is short enough on one line."""
    line, inner = json.dumps(value, ensure_ascii=False), indent + " "
    if len(line) <= 120 or not isinstance(value, dict | list):
        return line
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_formatted(item, inner)}" for key, item in value.items()]
    else:
        items = [_formatted(item, inner) for item in value]
    return f"{line[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{line[-1]}"


if __name__ == "__main__":
    release_folder = Path(__file__).resolve().parent / sys.argv[1]
    release_folder.mkdir()  # This fails for a release that has been recorded already.
    write_archive(release_folder)
    write_answers(release_folder)
