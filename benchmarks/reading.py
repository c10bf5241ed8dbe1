"""Times the reading of many pairs in each format, and takes its peak memory.

    python benchmarks/reading.py

The pairs are random words, of SNLI's lengths.
"""

import concurrent.futures
import csv
import json
import multiprocessing
import random
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from absl import app, flags
from tables import print_table

from casmas_tf.data.sources import Source
from casmas_tf.kinds.text.data.splits import load_texts
from casmas_tf.settings import DataSettings

FLAGS = flags.FLAGS
HEADER = ["premise", "hypothesis", "label"]


def write_pairs(path: Path, count: int) -> None:
    generator = random.Random(0)
    words = [f"w{number}" for number in range(10_000)] + ["café", "yes,", '"no"', "🙂"]
    rows = [
        [*(" ".join(generator.choices(words, k=k)) for k in (14, 8)), generator.choice("abc")]
        for _ in range(count)
    ]
    if path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.table(list(zip(*rows, strict=True)), HEADER), path)
    elif path.suffix == ".xlsx":
        import openpyxl

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in [HEADER, *rows]:
            sheet.append(row)
        book.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            if path.suffix == ".jsonl":
                records = (dict(zip(HEADER, row, strict=True)) for row in rows)
                file.writelines(json.dumps(one, ensure_ascii=False) + "\n" for one in records)
            else:
                dialect = "excel" if path.suffix == ".csv" else "excel-tab"
                csv.writer(file, dialect).writerows([HEADER, *rows])


def read_pairs(path: Path) -> str:
    """All that a run does before TensorFlow starts: reading, checking, splitting and hashing."""
    start = time.perf_counter()
    assert load_texts(Source.parse(str(path)), DataSettings()).fingerprint
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return f"{time.perf_counter() - start:.1f} s, {int(peak) * 1024 / 1e9:.2f} GB"


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(_: Sequence[str]) -> None:
    sizes, rows = list(map(int, FLAGS.sizes)), []
    with tempfile.TemporaryDirectory() as folder:
        for suffix in FLAGS.formats:
            path, row = Path(folder, f"pairs.{suffix}"), [suffix]
            for size in sizes:
                in_new_process(write_pairs, path, size)
                row.append(in_new_process(read_pairs, path))
            rows.append(row)
    print_table(["Format", *(f"{size:,} pairs" for size in sizes)], rows)


if __name__ == "__main__":
    flags.DEFINE_list("sizes", ["250000", "1000000"], "Numbers of pairs.")
    flags.DEFINE_list("formats", ["tsv", "csv", "jsonl", "parquet", "xlsx"], "File suffixes.")
    app.run(main)
