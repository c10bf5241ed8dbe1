"""Measures what it takes to act on a model's answers: confidence, label checks and large files.

    python benchmarks/decisions.py
    python benchmarks/decisions.py --data=FOLDER --study_dir=runs/decisions --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, and resumes.
It takes about 40 minutes. The studies `intents`, `sheet` and `documents` need a quiet machine.
"""

import argparse
import csv
import functools
import itertools
import json
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from model_search import ARMS, timed
from records import Record, Records
from tables import print_table

from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import DataSettings

Row = Sequence[object]
_WRONG_SHARE, _LEFT_OUT_SHARE = 0.02, 0.25
_DOCUMENTS = 1000


def casmas(*arguments: object) -> tuple[Record, Record]:
    """Returns a command's result, or that of its only task, and its time and peak memory."""
    output, cost = timed(sys.executable, "-m", "casmas_tf", *arguments, "--json")
    result = json.loads(output)
    return next(iter(result.get("tasks", {"": result}).values())), cost


def write(path: Path, header: Sequence[str], rows: Iterable[Row]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(itertools.chain([header], rows))
    return path


def labelled(task: Path, *splits: str) -> list[tuple[str, str]]:
    data = load_data(single_source([str(task)]), DataSettings())
    return [(one.first, one.label) for split in splits for one in data.splits[split]]


def calibration(name: str, given: argparse.Namespace) -> Record:
    """A number of trials, in place of minutes, makes the model the same on a busy machine."""
    flags = [f"--tasks={given.data / name}", "--trials=4", "--baselines="]
    task, _ = casmas(
        "search", "--embeddings=learned", *flags, f"--run_dir={given.study_dir / name}"
    )
    found = {"accuracy": task["test"]["accuracy"], "calibration error": task["calibration_error"]}
    for one in task["review"]["thresholds"]:
        found |= {f"{key} for {one['wanted']}%": one.get(key) for key in ("answered", "accuracy")}
    return found


def new_intents(arm: str, given: argparse.Namespace) -> Record:
    """Trains without a random quarter of the intents, and then answers all of the test file."""
    source, home = given.data / "banking77", given.study_dir / f"new_intents_{arm}"
    rows = labelled(source, "train", "validation")
    intents = sorted({label for _, label in rows})
    left_out = random.Random(0).sample(intents, int(_LEFT_OUT_SHARE * len(intents)))
    for name, own in (("train", rows), ("test", labelled(source, "test"))):
        write(
            home / f"known/{name}.csv", ["text", "label"], (r for r in own if r[1] not in left_out)
        )
    casmas(
        "search",
        "--embeddings=learned",
        f"--tasks={home}/known",
        f"--run_dir={home}/run",
        *ARMS[arm],
    )
    task, _ = casmas("evaluate", f"--model={home}/run", f"--tasks={source}/test.csv")
    return {
        "AUC": task["new_classes"]["auc"],
        "accuracy on the known": task["new_classes"]["old_test"]["accuracy"],
    }


def wrong_labels(name: str, given: argparse.Namespace) -> Record:
    """Gives some rows another class at random. The linear model memorises those the most."""
    rows, generator = labelled(given.data / name, "train", "validation"), random.Random(0)
    classes, home = sorted({label for _, label in rows}), given.study_dir / f"wrong_{name}"
    wrong = {
        number: generator.choice([one for one in classes if one != rows[number][1]])
        for number in generator.sample(range(len(rows)), int(_WRONG_SHARE * len(rows)))
    }
    changed = ((n, text, wrong.get(n, label)) for n, (text, label) in enumerate(rows))
    sheet = write(home / "sheet.csv", ["id", "text", "label"], changed)
    task, _ = casmas("train", f"--tasks={sheet}", "--cell=linear", f"--run_dir={home}/run")
    suspects = task["review"]["suspects"]
    planted = sum(int(one["id"]) in wrong for one in suspects["rows"])
    return {
        "found": suspects["found"],
        "listed": len(suspects["rows"]),
        "planted among the listed": planted,
    }


def sheet(count: int, suffix: str, given: argparse.Namespace) -> Record:
    """Answers Banking77's test texts, repeated, with the model of the study `calibration`."""
    texts = itertools.cycle(text for text, _ in labelled(given.data / "banking77", "test"))
    rows = ((f"T{number}", next(texts), "email") for number in range(count))
    tickets = write(given.study_dir / "tickets.csv", ["Ticket No", "text", "channel"], rows)
    flags = [f"--model={given.study_dir}/banking77", f"--input={tickets}", "--top_k=3"]
    return casmas("predict", *flags, f"--output={given.study_dir}/answers.{suffix}")[1]


def documents(words: int, given: argparse.Namespace) -> Record:
    """Trains both paths on whole documents, which are made of sentences of one sentiment."""
    rows, generator = labelled(given.data / "sst2", "train"), random.Random(0)
    pools = {label: [text.split() for text, own in rows if own == label] for label in ("0", "1")}

    def document(label: str) -> Row:
        sentences = generator.choices(pools[label], k=words)
        return " ".join(itertools.islice(itertools.chain(*sentences), words)), label

    home = given.study_dir / f"documents_{words}"
    made = write(home / "sheet.csv", ["text", "label"], map(document, "01" * (_DOCUMENTS // 2)))
    flags = ["--trials=1", "--retrain_epochs=1", "--baselines=", f"--max_tokens={words}"]
    return casmas(
        "search", "--embeddings=learned", f"--tasks={made}", f"--run_dir={home}/run", *flags
    )[1]


STUDIES: dict[str, Callable[[argparse.Namespace], Record]] = {
    **{
        f"calibration {n}": functools.partial(calibration, n) for n in ("banking77", "sst2", "snli")
    },
    "intents left out": functools.partial(new_intents, "default"),
    "intents left out, with a token table": functools.partial(new_intents, "table"),
    **{f"labels {n}": functools.partial(wrong_labels, n) for n in ("banking77", "trec", "sst2")},
    **{
        f"sheet {count} {suffix}": functools.partial(sheet, count, suffix)
        for count, suffix in ((100_000, "csv"), (1_000_000, "csv"), (100_000, "xlsx"))
    },
    **{f"documents {words}": functools.partial(documents, words) for words in (1000, 2000, 4000)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "study_dir"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument(
        "--records", type=Path, default=Path(__file__).with_name("records") / "decisions.jsonl"
    )
    parser.add_argument("--only", default="", help="The start of the names of the studies to run.")
    given = parser.parse_args()
    records, rows = Records(given.records), []
    for name, study in STUDIES.items():
        if given.data and name.startswith(given.only):
            records.get(f"{name}.", functools.partial(study, given))
        for record in records.starting(f"{name}."):
            rows.append(
                [name, ", ".join(f"{key} {value}" for key, value in record.items() if key != "key")]
            )
    print_table(["Study", "Figures"], rows)


if __name__ == "__main__":
    main()
