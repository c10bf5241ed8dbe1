"""Searches cells with equations, and sets them against a tuned LSTM with equally many weights.

    python benchmarks/equations.py
    python benchmarks/equations.py --data=FOLDER --study_dir=runs/equations --parts search compare

The first form prints the kept records. The second measures what `--records` lacks, and resumes.

- `search`: `casmas search --minutes=45` on a fifth of the Penn Treebank. It needs a quiet machine.
- `compare`: the found cell and the LSTM, there and on reviews, which the search never saw.
- `mas`: shorter searches on the reviews and on both corpora. Their cells then learn captions.

The kept search on both corpora shared its cores, and was ended after 101 minutes of processor time.
The searches start from the published cells, and not from the one that the first of them found.
Every cell gets the same trainings. The first seed's validation perplexity chooses among the
learning rates and dropout rates, and two further seeds repeat the best of those.
"""

import argparse
import functools
import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from corpora import CAPTIONS, PTB, REVIEWS, Corpus, write_corpus
from records import Record, Records
from scipy import stats
from sequences import Study, listed
from tables import print_table

from casmas_tf.cells import equations
from casmas_tf.runs.records import FINAL
from casmas_tf.search.racing import curve_of
from casmas_tf.training.devices import configure_devices

_PARTS = ["search", "compare", "mas"]
_TUNINGS = [(0.008, 0.3), (0.012, 0.3), (0.005, 0.3), (0.008, 0.2), (0.008, 0.4)]
_WITHOUT_OUR_CELL = """
from casmas_tf.cells.equations import PTB_CELL
from casmas_tf.kinds.language import space
space.KNOWN_CELLS = [cell for cell in space.KNOWN_CELLS if cell != PTB_CELL]
"""
_SEEDS = (0, 1, 2)
_MINUTES = {(PTB,): 45, (REVIEWS,): 25, (PTB, REVIEWS): 45}


def search(study: Study, data: Path, names: Sequence[str], minutes: int) -> Record:
    tasks = listed("tasks", [write_corpus(data, name, study.home / "text") for name in names])
    result, cost = study.run(
        "+".join(names),
        "search",
        tasks,
        f"--minutes={minutes}",
        "--baselines=",
        patch=_WITHOUT_OUR_CELL,
    )
    found = result["search"]
    curves = [
        {"cell": one["cell"], "validation": [math.exp(loss) for loss in curve_of(own["history"])]}
        for one in found["trials"]
        for own in one["by_task"].values()
        if one["origin"] != FINAL
    ]
    return {"cell": found["cell"], "seconds": cost["seconds"], "gb": cost["gb"], "trials": curves}


def tuned(records: Records, corpus: Corpus, cell: str) -> list[Record]:
    """Returns the training of each seed."""

    def training(seed: int, rate: float, dropout: float) -> Record:
        choices = {"learning_rate": rate, "dropout": dropout}
        train = functools.partial(corpus.train, cell, seed, **choices)
        return records.get(f"{corpus.name} {cell} rate {rate} dropout {dropout} seed {seed}", train)

    best = min(_TUNINGS, key=lambda tuning: min(training(_SEEDS[0], *tuning)["validation"]))
    return [training(seed, *best) for seed in _SEEDS]


def rows_of(records: Records, corpus: Corpus, cells: dict[str, str]) -> list[list[str]]:
    """The gains are over the first cell, with Welch's 95% interval."""
    tests = {
        name: [one["test"] for one in tuned(records, corpus, cell)] for name, cell in cells.items()
    }
    first, rows = next(iter(tests.values())), []
    for name, own in tests.items():
        interval = stats.ttest_ind(first, own, equal_var=False).confidence_interval()
        gains = (statistics.fmean(first) - statistics.fmean(own), *interval)
        gain = "{:.1%} ({:.1%} to {:.1%})".format(*(g / statistics.fmean(first) for g in gains))
        rows.append([corpus.name, name, f"{statistics.fmean(own):.1f}", gain * (own is not first)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--study_dir", type=Path, default=Path("runs/equations"))
    parser.add_argument(
        "--records", type=Path, default=Path(__file__).parent / "records/equations.jsonl"
    )
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    given, rows = parser.parse_args(), list[list[str]]()
    records, study = Records(given.records), Study(given.data, given.study_dir.absolute())
    configure_devices(1)

    def found(*names: str) -> dict[str, str]:
        measure = functools.partial(search, study, given.data, names, _MINUTES[names])
        title = f"Searched on {' and '.join(names)}"
        return {title: records.get(title, measure)["cell"]}

    own = found(PTB)
    for name in (PTB, REVIEWS) if "compare" in given.parts else ():
        rows += rows_of(records, Corpus(given.data, name), {"LSTM": equations.LSTM} | own)
    if "mas" in given.parts:
        cells = own | found(REVIEWS) | found(PTB, REVIEWS)
        rows += rows_of(records, Corpus(given.data, CAPTIONS), cells)
    print_table(["Corpus", "Cell", "Test perplexity", "Gain over the corpus's first row"], rows)


if __name__ == "__main__":
    main()
