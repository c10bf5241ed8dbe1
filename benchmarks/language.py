"""Compares the found cell with published language models of equal size, on a part of the PTB.

    python benchmarks/language.py
    python benchmarks/language.py --ptb=DATA/ptb --records=NEW

The first form prints the kept records. The second measures what `--records` lacks, which takes
about an hour on one core.

The text is a fifth of the training file. Each model has tied vectors of width 64, and one layer as
wide as 100,000 weights allow. It trains for 6 epochs, with the better of two learning rates on the
validation split. So short a training favours the models that learn quickly.
"""

import collections
import dataclasses
import functools
import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from absl import app, flags
from alone import Alone
from cell_study import first_lines_of, open_records
from records import Record, Records
from tables import print_table, spread

from casmas_tf.cells.choice import ATTENTION_CELLS, Cell
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.kinds.language.corpus import END, passages_of, tokens_of
from casmas_tf.kinds.language.description import describe_corpus
from casmas_tf.kinds.language.scoring import PERPLEXITY
from casmas_tf.settings import SearchSettings
from casmas_tf.training.devices import configure_devices
from casmas_tf.zoo.entries import Zoo

FLAGS = flags.FLAGS
flags.DEFINE_list("models", [], "Measure only these.")

FOUND = "tanh,0:relu,0:tanh,0:tanh,0:relu,0:tanh"
"""What the first default search of `language_search.py` found."""
MODELS = {"Found cell": FOUND, "ENAS": "enas", "DARTS": "darts-v2", "LSTM": "lstm"}
MODELS |= {"AWD-LSTM": "awd_lstm", "QRNN": "qrnn", "Transformer": "transformer"}
MODELS |= {"Transformer-XL": "transformer_xl"}

_LINES = {"train": 8400, "valid": 1600, "test": 1600}
_WEIGHTS, _WIDTH, _WINDOW = 100_000, 64, 24
_RATES, _SEEDS = (0.012, 0.006), (0, 1, 2)
_ORDER = 5


def size_of(cell: Cell) -> Record:
    """Returns the width at which the layer and its projection come nearest to `_WEIGHTS`."""

    @functools.cache
    def weights(units: int) -> int:
        shared = SharedWeights(cell, units=units, seed=0)
        layer = shared.causal_layer("layer", input_size=_WIDTH, span=_WINDOW)
        own = layer.extract().variables.values()
        return sum(one.shape.num_elements() for one in own) + units * _WIDTH

    units, step = 48, 4 if cell in ATTENTION_CELLS else 1  # A transformer has four heads.
    while abs(weights(units + step) - _WEIGHTS) < abs(weights(units) - _WEIGHTS):
        units += step
    return {"units": units, "weights": weights(units)}


def row_of(name: str, settings: SearchSettings, records: Records) -> list[str]:
    """The first seed chooses the learning rate, by the validation split."""
    cell = Zoo().cell(MODELS[name])
    size = records.get(f"size {cell}", lambda: size_of(cell))

    def alone(rate: float) -> Alone:
        own = dataclasses.replace(settings, units=size["units"], learning_rate=rate)
        return Alone(own, records, PERPLEXITY, label=f"rate {rate}")

    best = min(map(alone, _RATES), key=lambda one: one.validation(cell, _SEEDS[0]))
    scores = [
        spread(score(cell, seed) for seed in _SEEDS) for score in (best.validation, best.test)
    ]
    seconds = statistics.median(best.training(cell, seed)["seconds"] for seed in _SEEDS)
    sizes = [str(size["units"]), f"{size['weights']:,}"]
    return [name, *sizes, str(best.settings.learning_rate), *scores, f"{seconds:.0f}"]


def kneser_ney(alone: Alone) -> Record:
    """Scores an interpolated Kneser-Ney model with three discounts an order, on the same tokens."""
    known = set(describe_corpus(alone.data, alone.settings)["tokens"])  # type: ignore[arg-type]

    def ngrams(text: str) -> list[tuple[str, ...]]:
        tokens = [one if one in known else "<unk>" for one in tokens_of(text, "words", False)]
        tokens = [END] * (_ORDER - 1) + tokens
        return list(zip(*(tokens[start:] for start in range(_ORDER)), strict=False))

    # Below the highest order, a count is the number of different tokens that an n-gram follows.
    counts = [collections.Counter(ngrams(END.join(alone.data.splits["train"])))]
    while len(counts) < _ORDER:
        counts.insert(0, collections.Counter(ngram[1:] for ngram in counts[0]))
    kept, totals, spared = (
        collections.defaultdict[tuple[str, ...], float](float) for _ in range(3)
    )
    for own in counts:
        often = collections.Counter(own.values())
        ratio = often[1] / (often[1] + 2 * often[2])
        for ngram, count in own.items():
            k = min(count, 3)
            discount = k - (k + 1) * ratio * often[k + 1] / often[k]
            kept[ngram] = count - discount
            totals[ngram[:-1]] += count
            spared[ngram[:-1]] += discount

    def probability(ngram: tuple[str, ...]) -> float:
        lower = probability(ngram[1:]) if ngram[1:] else 1 / len(known)
        total = totals[ngram[:-1]]
        return (kept[ngram] + spared[ngram[:-1]] * lower) / total if total else lower

    def perplexity(lines: Sequence[str]) -> float:
        every = (ngram for passage in passages_of(lines) for ngram in ngrams(passage))
        return math.exp(-statistics.fmean(math.log(probability(ngram)) for ngram in every))

    return {split: perplexity(alone.data.splits[split]) for split in ("validation", "test")}


def main(_: Sequence[str]) -> None:
    configure_devices(1)
    records = open_records("language")
    part = first_lines_of(Path(FLAGS.ptb or "ptb"), _LINES)
    settings = SearchSettings(
        tasks=[str(part)],
        run_dir="-",
        input_size=_WIDTH,
        max_tokens=_WINDOW,
        batch_size=32,
        dropout=0.3,
        retrain_epochs=6,
    )

    def counted(key: str, text: str) -> Record:
        alone = Alone(dataclasses.replace(settings, tasks=[text]), records, PERPLEXITY)
        return records.get(key, lambda: kneser_ney(alone))

    peer, whole = counted("kneser-ney", str(part)), counted("kneser-ney whole", FLAGS.ptb or "ptb")
    rows = [row_of(name, settings, records) for name in FLAGS.models or MODELS]
    rows.append(
        ["Kneser-Ney 5-gram", "", "", "", f"{peer['validation']:.1f}", f"{peer['test']:.1f}", ""]
    )
    print_table(["Model", "Units", "Weights", "Rate", "Validation", "Test", "Seconds"], rows)
    print(f"On the whole text, the 5-gram model's test perplexity is {whole['test']:.1f}.")


if __name__ == "__main__":
    app.run(main)
