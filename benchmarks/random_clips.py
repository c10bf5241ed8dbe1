"""Writes a captioning task of random features and words, in the shape of the paper's MSR-VTT.

    python benchmarks/random_clips.py --output=FOLDER

There is nothing to learn from it. It is for measuring time and memory.
"""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, flags

FRAMES, WIDTH, CAPTIONS, WORDS = 50, 4096, 20, 10_000
SPLITS = {"train": 0.6513, "validation": 0.0497, "test": 0.299}


def write_clips(folder: Path, clips: int) -> None:
    """A caption has 4 to 15 words, and the words are equally common."""
    generator = np.random.default_rng(0)
    (folder / "features").mkdir(parents=True)
    with (folder / "captions.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["clip", "split", "caption"])
        for clip, split in enumerate(generator.choice(list(SPLITS), clips, p=[*SPLITS.values()])):
            np.save(folder / f"features/{clip}.npy", generator.random([FRAMES, WIDTH], np.float32))
            for length in generator.integers(4, 16, CAPTIONS):
                words = (f"w{word}" for word in generator.integers(WORDS, size=length))
                table.writerow([clip, split, " ".join(words)])


def main(_: Sequence[str]) -> None:
    write_clips(Path(flags.FLAGS.output), flags.FLAGS.clips)


if __name__ == "__main__":
    flags.DEFINE_string("output", None, "A new folder.", required=True)
    flags.DEFINE_integer("clips", 10_000, "Each takes 0.8 MB.")
    app.run(main)
