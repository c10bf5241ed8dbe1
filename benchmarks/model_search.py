"""Runs the search without a download on eight tasks, beside fastText and AutoKeras.

    python benchmarks/model_search.py
    python benchmarks/model_search.py --data=FOLDER --trainings=FOLDER --study_dir=runs/study \
        --peers_python=peers/bin/python --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, one run at a
time, and resumes. Each run takes four minutes and needs a quiet machine. `--trainings` holds what
`trainings.py` has recorded, from which each task gets a portfolio that was chosen without it.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from records import Record, Records
from tables import print_table
from trainings import COLUMNS

from casmas_tf.data.task_lists import single_source
from casmas_tf.data.words import words_of
from casmas_tf.files import write_text
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import SearchSettings
from casmas_tf.settings.search import DEFAULT_MINUTES

TASKS = {
    "SICK": "sick",
    "SNLI": "snli",
    "QNLI": "glue/QNLI",
    "SST-2": "sst2",
    "TREC": "trec",
    "Banking77": "banking77",
    "AG News": "ag_news",
    "ChnSentiCorp": "chnsenticorp",
}
ARMS = {
    "default": ["--embeddings=learned"],
    "table": ["--token_table=hf://google/bert_uncased_L-2_H-128_A-2"],
    "random": ["--embeddings=learned", "--strategy=random"],
}
PEERS = {"fasttext": "fastText", "autokeras": "AutoKeras"}
_CHINESE = "chnsenticorp"
_HERE = Path(__file__).parent


def plain_copy(name: str, data: Path, copy: Path, *, as_words: bool) -> Path:
    """Writes a task's splits as JSON Lines, without training rows that recur in other splits.

    `as_words` is for the peers, which split at spaces and know no pairs.
    """
    settings = SearchSettings(tasks=str(data / name), run_dir="unused", **COLUMNS.get(name, {}))
    splits: Any = load_data(single_source(settings.tasks), settings).splits
    held_out = {one.texts for split in ("validation", "test") for one in splits[split]}
    for split, examples in splits.items():
        lines = []
        for one in examples:
            if split != "train" or name != _CHINESE or one.texts not in held_out:
                text = " | ".join(" ".join(words_of(t)) if as_words else t for t in one.texts)
                lines.append(json.dumps({"text": text, "label": one.label}) + "\n")
        write_text(copy / f"{split}.jsonl", "".join(lines))
    return copy


def timed(*command: object) -> tuple[str, Record]:
    """Runs a command. Returns its output, and its time and peak memory."""
    began = time.monotonic()
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, str(command))
    return output, {"seconds": time.monotonic() - began, "gb": usage.ru_maxrss * 1024 / 1e9}


def portfolio_without(name: str, given: argparse.Namespace) -> Record:
    zoo = given.study_dir / name / "zoo"
    sources = [f"--data={given.data}", f"--records={given.trainings}", f"--without={name}"]
    timed(sys.executable, _HERE / "portfolio.py", *sources, f"--output={zoo}")
    # As text, because records round their numbers.
    return {"text": json.dumps(json.loads((zoo / "portfolio.json").read_text()))}


def search(name: str, arm: str, seed: int, portfolio: Record, given: argparse.Namespace) -> Record:
    home = given.study_dir / name
    run, zoo, data = home / f"{arm}-{seed}", home / "zoo", given.data / name
    if name == _CHINESE:
        data = plain_copy(name, given.data, home / name, as_words=False)
    write_text(zoo / "portfolio.json", portfolio["text"])
    if run.exists():  # A resumed run would report only a part of its time.
        run.rename(run.with_suffix(f".{time.time():.0f}"))
    flags = {"tasks": data, "zoo": zoo, "run_dir": run, "seed": seed, **COLUMNS.get(name, {})}
    named = [f"--{flag}={value}" for flag, value in flags.items()]
    _, cost = timed(sys.executable, "-m", "casmas_tf", "search", *named, *ARMS[arm])
    result = json.loads((run / "result.json").read_text())
    (task,) = result["tasks"].values()
    serving = [f"--models={run}", f"--tasks={data}", "--batch_sizes=1", "--seconds=3"]
    table, _ = timed(sys.executable, _HERE / "serving.py", *serving)
    return {
        **{row["name"]: row["score"] for row in task["comparison"]},
        **cost,
        "ms": float(table.split(" ms |")[0].split()[-1]),
        "weights": task["weights"],
        "trials": len(result["search"]["trials"]) - 1,
    }


def peer(name: str, program: str, given: argparse.Namespace) -> Record:
    data = plain_copy(name, given.data, given.study_dir / name / "words", as_words=True)
    command = [
        given.peers_python,
        _HERE / "peers.py",
        program,
        data,
        f"--seconds={60 * DEFAULT_MINUTES}",
    ]
    output, cost = timed(*command)
    return {"cell": float(output.split()[-1]), **cost}


def measure(records: Records, given: argparse.Namespace) -> None:
    """The peers and random search get one seed. The table is English, so Chinese goes without."""
    for seed, arm, name in itertools.product(range(given.seeds), given.arms, given.tasks):
        if (seed and arm not in ("default", "table")) or (arm, name) == ("table", _CHINESE):
            continue
        if arm in PEERS:
            run = functools.partial(peer, name, arm, given)
        else:
            choose = functools.partial(portfolio_without, name, given)
            portfolio = records.get(f"{name} portfolio", choose)
            run = functools.partial(search, name, arm, seed, portfolio, given)
        records.get(f"{name} {arm} {seed}", run)


def rows(records: Records) -> Iterator[list[str]]:
    def row(title: str, arm: str, figure: str, form: str, summary: Any = statistics.fmean) -> Any:
        found = (records.starting(f"{name} {arm} ") for name in TASKS.values())
        return [
            title,
            *(form.format(summary([r[figure] for r in rs])) if rs else "" for rs in found),
        ]

    def ends(scores: Sequence[float]) -> str:
        return f"{min(scores):.1f} to {max(scores):.1f}" if len(scores) > 1 else ""

    yield row("`linear`", "default", "linear", "{:.1f}")
    yield row("`lstm`", "default", "lstm", "{:.1f}")
    for arm, title in {**PEERS, "random": "`--strategy=random`"}.items():
        yield row(title, arm, "cell", "{:.1f}")
    for arm, title in (("default", "casmas"), ("table", "casmas with `--token_table`")):
        yield row(f"**{title}**", arm, "cell", "**{:.1f}**")
        yield row("Seeds", arm, "cell", "{}", len)
        yield row("Range", arm, "cell", "{}", ends)
        yield row("Trials", arm, "trials", "{:.0f}")
        yield row("Most seconds", arm, "seconds", "{:.0f}", max)
        yield row("Most GB", arm, "gb", "{:.1f}", max)
        yield row("Million weights", arm, "weights", "{:.1f}", lambda n: statistics.fmean(n) / 1e6)
        yield row("Milliseconds an answer", arm, "ms", "{:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "trainings", "study_dir", "peers_python"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--records", type=Path, default=_HERE / "records" / "model_search.jsonl")
    parser.add_argument("--tasks", nargs="+", default=[*TASKS.values()])
    parser.add_argument("--arms", nargs="+", default=[*ARMS, *PEERS], choices=[*ARMS, *PEERS])
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    records = Records(given.records)
    if given.data:
        measure(records, given)
    print_table(["Test accuracy", *TASKS], [row for row in rows(records) if any(row[1:])])


if __name__ == "__main__":
    main()
