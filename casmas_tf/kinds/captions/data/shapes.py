"""The built-in synthetic clips: a coloured shape that makes two moves on a small grid.

    a red square moves left and then up

A frame's features are the sums of its rows and of its columns, in each colour channel. Every clip
has a twin in its split with the same frames in reverse, and so the opposite moves. A model that
ignores the order of frames can therefore name the moves of at most half of the clips.
"""

import random

import numpy as np

from casmas_tf.kinds.captions.data.clips import Clip
from casmas_tf.kinds.captions.frames.stores import Store

SIZES = {"train": 1200, "validation": 100, "test": 200}
COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0)}
SHAPES = {
    "square": np.ones((3, 3)),
    "dot": np.pad([[1]], 1),
    "bar": np.pad([[1, 1, 1]], [(1, 1), (0, 0)]),
}
MOVES = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
_OPPOSITE = {"left": "right", "right": "left", "up": "down", "down": "up"}
_GRID = 12
_SENTENCES = (
    "a {} {} moves {} and then {}",
    "the {} {} moves {} and then {}",
    "a {} {} goes {} and then {}",
    "a {} {} moves {} then {}",
)


class Shapes(Store):
    place = "synthetic/shapes"

    def __init__(self) -> None:
        generator = random.Random(0)
        self.clips: list[Clip] = []
        self._frames: dict[str, np.ndarray] = {}
        seen = set()
        for split, size in SIZES.items():
            wanted = len(self.clips) + size
            while len(self.clips) < wanted:
                colour, shape = generator.choice(list(COLOURS)), generator.choice(list(SHAPES))
                moves, places = _path(generator)
                if (key := (colour, shape, frozenset(places))) not in seen:
                    seen.add(key)
                    frames = np.array([_features(colour, shape, place) for place in places])
                    self._add(split, frames, colour, shape, *moves)
                    self._add(
                        split, frames[::-1], colour, shape, *(_OPPOSITE[m] for m in moves[::-1])
                    )
        self.names = list(self._frames)

    def _add(self, split: str, frames: np.ndarray, *words: str) -> None:
        name = f"shape{len(self.clips)}"
        captions = tuple(sentence.format(*words) for sentence in _SENTENCES)
        self.clips.append(Clip(name, captions, name, split=split, origin="generated"))
        self._frames[name] = frames

    def _read(self, name: str) -> np.ndarray:
        return self._frames[name]


def _path(generator: random.Random) -> tuple[list[str], list[tuple[int, int]]]:
    """Two moves at a right angle, and the shape's corner in each frame."""
    moves = [generator.choice(["left", "right"]), generator.choice(["up", "down"])]
    generator.shuffle(moves)
    steps = [MOVES[move] for move in moves for _ in range(generator.randint(3, 5))]
    places = np.cumsum([(0, 0), *steps], axis=0)
    places -= places.min(axis=0)
    places += [generator.randint(0, _GRID - 3 - int(extent)) for extent in places.max(axis=0)]
    return moves, [(row, column) for row, column in places.tolist()]


def _features(colour: str, shape: str, place: tuple[int, int]) -> np.ndarray:
    row, column = place
    picture = np.zeros((_GRID, _GRID, 3), np.float32)
    picture[row : row + 3, column : column + 3] = SHAPES[shape][..., None] * COLOURS[colour]
    return np.concatenate([picture.sum(axis=0), picture.sum(axis=1)]).ravel()
