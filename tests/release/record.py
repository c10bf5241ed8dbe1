"""Records a release, so that the tests can hold every later version to it.

Run this once, in a checkout of the released commit. It takes about three minutes:

    .venv/bin/python -m tests.release.record

It writes three files into the new folder `tests/release/VERSION`. Commit them, and never make
them again with later code, because they stand for what users of that release have on their disks.

    stored.tar.xz    runs, zoo entries, caches and Keras files, with the made-up data behind them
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

import numpy as np

import casmas_tf
from tests import clips
from tests.release import interface, stored

# Run files hold absolute paths, so they are made in a folder that says nothing about the machine.
ORIGINAL_FOLDER = Path("/tmp/casmas-format-1")
CELL = "tanh,0:relu"
TRAINING = "--threads=1 --units=8 --batch_size=8 --learning_rate=0.02"
SEARCHING = (
    f"{TRAINING} --nodes=2 --search_rounds=3 --weight_steps=10 --controller_steps=2 "
    "--cells_per_update=2 --derive_samples=3"
)
SEARCH = (
    f"search --tasks=data/pets {SEARCHING} --shortlist=2 --shortlist_epochs=1 --retrain_epochs=2"
)
# Five epochs give 75 steps, and a training of under 60 steps would prune no units.
CONTINUAL = f"continual --tasks=data/pets,data/fruit {SEARCHING} --shortlist=1 --retrain_epochs=5"
TUNE = f"tune --tasks=data/pets --cell={CELL} {TRAINING} --retrain_epochs=1 --trials=2"
EXTRACT = f"extract --videos=data/videos --output=features --backbones={ORIGINAL_FOLDER}/backbone"
BEST_FLAGS = f"train --flagfile=runs/tune/best.flags --tasks=data/pets --cell={CELL}"


def again(command, run, tasks, run_dir=""):
    """Returns the command that gives a moved run its stored flags and the new place of its data."""
    flagfile = f"--flagfile=runs/{run}/settings.flags"
    run_dir = run_dir or f"runs/{run}"
    return f"{command} {flagfile} --tasks={tasks} --run_dir={run_dir} --checkpoint_seconds=30"


# Each question is a command, followed by the JSON files to compare when the command has ended.
# The tests ask them in any order, so no question may depend on what another question writes.
QUESTIONS = {
    "open a finished search": [again("search", "search", "data/pets")],
    "open a finished continual run": [again("continual", "continual", "data/pets,data/fruit")],
    "open a finished caption run": [again("train", "captions", "data/clips")],
    "open a finished tuning run": [again("tune", "tune", "data/pets")],
    "resume a search": [
        again("search", "stopped-search", "data/pets"),
        "runs/stopped-search/cells/*.json",
        "runs/stopped-search/examples/*.json",
    ],
    "resume a continual run": [
        again("continual", "stopped-continual", "data/pets,data/fruit"),
        "runs/stopped-continual/examples/step-2/*.json",
    ],
    "resume a tuning run": [again("tune", "stopped-tune", "data/pets")],
    "extend a search": [
        "continual --from_run=runs/search --tasks=data/pets,data/fruit --cells=runs/continual "
        "--threads=1 --retrain_epochs=1 --run_dir=new/extended-search"
    ],
    "extend a continual run": [
        "continual --from_run=runs/continual --tasks=data/pets,data/fruit --update=fruit "
        "--cells=runs/continual --threads=1 --retrain_epochs=1 --run_dir=new/extended-continual"
    ],
    "replay a caption run": [
        again("train", "captions", "data/clips", "new/captions"),
        "new/captions/examples/*.json",
    ],
    "train with tuned flags and cached vectors": [
        f"{BEST_FLAGS} --cell=runs/tune/cells/pets.json --embeddings=data/vectors.txt --threads=1 "
        "--run_dir=new/best"
    ],
    "evaluate a search": ["evaluate --model=runs/search --tasks=data/pets"],
    "evaluate a continual run": ["evaluate --model=runs/continual --tasks=data/pets,data/fruit"],
    "evaluate a captioner": ["evaluate --model=runs/captions --tasks=data/clips"],
    "predict with a search": ["predict --model=runs/search --input=data/new.tsv"],
    "predict with a continual run": [
        "predict --model=runs/continual --task=pets --input=data/new.tsv"
    ],
    "predict with word vectors": ["predict --model=runs/vectors --input=data/new.tsv"],
    "predict with a captioner": [
        "predict --model=runs/captions --input=data/clips/features/c0.npy"
    ],
    "predict with a zoo entry": ["predict --model=pets-model --zoo=zoo --input=data/new.tsv"],
    "compare runs, baselines and steps": [
        "compare runs/search runs/search@lstm runs/continual@1 --samples=2000"
    ],
    "explain a search": ["explain --model=runs/search --input=data/new.tsv --rows=1"],
    "explain a captioner": ["explain --model=runs/captions --input=data/clips/features/c0.npy"],
    "probe a search": ["probe --model=runs/search --tasks=data/pets"],
    "probe beside an earlier probe": [
        "probe --model=runs/continual --tasks=data/fruit --notrain_second_alone"
    ],
    "show zoo entries": ["zoo show pets-model pets-cell idea --zoo=zoo"],
    "verify zoo entries": ["zoo verify pets-model/1 pets-cell/1 idea/1 --zoo=zoo"],
    "add a version to a zoo": ["zoo add pets-cell --model=runs/search --part=cell --zoo=other_zoo"],
    "publish beside an earlier publication": [
        "publish --model=runs/search --with_cells --serving_dir=serving"
    ],
    "keep extracted features": [EXTRACT],
    "inspect texts": ["inspect --tasks=data/pets"],
    "inspect clips": ["inspect --tasks=data/clips"],
    "score captions": [
        "score --predictions=data/guesses.json --references=data/clips/captions.json"
    ],
    "list a table of the paper": ["reproduce 4 --norun"],
    "check for Java": ["doctor --checks=java"],
}
# The export of each kind whose signatures are recorded, after the question that writes it.
EXPORTS = {
    "classifier": ("resume a search", "runs/stopped-search/export/pets/1"),
    "cell": ("resume a search", "runs/stopped-search/export/pets-cell/1"),
    "captioner": ("replay a caption run", "new/captions/export/clips/1"),
    "zoo cell": ("add a version to a zoo", "other_zoo/pets-cell/2"),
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


def steps_in(checkpoint):
    with contextlib.suppress(FileNotFoundError), np.load(checkpoint) as arrays:
        return json.loads(arrays["header"].tobytes())["loop"]["position"]
    return 0


def write_pairs(path, labels, count):
    """Writes pairs of texts whose label follows from the last word of the second text."""
    generator, fillers = random.Random(str(path)), ["the", "small", "old", "very", "is", "happy"]
    lines = ["id\tsentence1\tsentence2\tlabel"]
    for number in range(count):
        words = generator.choices(list(labels), k=2)
        texts = [[*generator.choices(fillers, k=generator.randint(1, 4)), word] for word in words]
        lines.append("\t".join([str(number), *map(" ".join, texts), labels[words[1]]]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_data(folder):
    tasks = {
        "pets": {"dog": "barks", "cat": "purrs", "café owl": "hoots"},
        "fruit": {"lemon": "sour", "pear": "sweet"},
    }
    for name, labels in tasks.items():
        for split, count in {"train": 120, "dev": 16, "test": 20}.items():
            write_pairs(folder / name / f"{split}.tsv", labels, count)
    write_pairs(folder / "new.tsv", {"dog": "barks", "unseen horse": "purrs"}, 3)
    words = ["the", "small", "old", "dog", "cat", "owl"]
    vectors = np.random.default_rng(0).normal(size=(len(words), 4)).round(2).astype(str)
    lines = [" ".join([word, *vector]) for word, vector in zip(words, vectors, strict=True)]
    (folder / "vectors.txt").write_text("\n".join(lines) + "\n")
    clips.feature_task(folder / "clips")
    clips.write_captions(folder / "guesses.json", {"c0": ["red then blue"], "c1": ["then green"]})
    clips.write_video(folder / "videos/colours.mp4", clips.COLOURS.values())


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
    clips.write_backbone("backbone")
    for command in [
        f"{SEARCH} --run_dir=runs/search",
        "probe --model=runs/search",
        f"{CONTINUAL} --run_dir=runs/continual",
        "probe --model=runs/continual --task=pets --notrain_second_alone",
        f"train --tasks=data/clips --cell={CELL} {TRAINING} --retrain_epochs=1 --max_frames=4 "
        "--max_words=6 --beam_size=2 --learning_rate=0.05 --run_dir=runs/captions",
        f"{TUNE} --run_dir=runs/tune",
        f"{BEST_FLAGS} --embeddings=data/vectors.txt --threads=1 --run_dir=runs/vectors",
        "zoo add pets-model --model=runs/search --zoo=zoo",
        "zoo add pets-cell --model=runs/search --part=cell --zoo=zoo --credit='Made-up data.'",
        "zoo add idea --cell=tanh,0:relu,0:identity --zoo=zoo",
        "publish --model=runs/search --serving_dir=serving",
        EXTRACT,
    ]:
        casmas(*shlex.split(command))
    shutil.copytree("zoo/pets-cell", "other_zoo/pets-cell")
    write_keras_files()
    # The search stops in its second round, when both optimizers have state.
    interrupt(
        f"{SEARCH} --run_dir=runs/stopped-search",
        lambda: steps_in("runs/stopped-search/checkpoints/search.npz") >= 15,
    )
    # The continual run stops while it prunes the units of its second task.
    interrupt(
        f"{CONTINUAL} --run_dir=runs/stopped-continual",
        lambda: steps_in("runs/stopped-continual/checkpoints/step-2/train.npz") >= 20,
    )
    # The tuning run stops inside its second trial.
    trials = Path("runs/stopped-tune/checkpoints")
    interrupt(
        f"{TUNE} --run_dir=runs/stopped-tune",
        lambda: any(trials.glob("trial-*.json")) and any(trials.glob("trials/*/*/train.npz")),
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
            name: interface.describe_flags(name, casmas(name, "--help")) for name in commands
        },
        "names": interface.describe_names(),
        "result_keys": {command: sorted(found) for command, found in keys.items()},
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
    release_folder = Path(__file__).resolve().parent / casmas_tf.__version__
    release_folder.mkdir()  # This fails for a release that has been recorded already.
    write_archive(release_folder)
    write_answers(release_folder)
