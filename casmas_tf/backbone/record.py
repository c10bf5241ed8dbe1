"""What a model stores of its pretrained encoder, and which part of it a member uses."""

import itertools
import statistics
from typing import NamedTuple, Self, TypedDict

from casmas_tf.backbone.files import Architecture, BackboneFiles, find_backbone
from casmas_tf.errors import UserError
from casmas_tf.spaces.model_spec import Choices

KERNELS = ("heads", "merge", "expand", "contract")
"""The kernels of a layer, in the order in which it applies them."""

Ranks = tuple[int, ...]
"""The rank of a change at each of the `KERNELS`, layer after layer."""

_MOST_MEAN_RANK = 40  # Of the changes that a task reads. They then add a seventh to the products.


class BackboneRecord(TypedDict):
    """It is enough to load the same encoder again.

    Attributes:
        name: As in `BackboneFiles`, so with the revision.
        digest: The SHA-256 of the file of weights.
        scripts: The word table has only the pieces of these scripts. Empty if it has all.
        max_tokens: The longest sequence that is read, with the special tokens.
        mean_tokens: The mean length of a training text as such a sequence.
        cut_share: The share of the training texts that are longer than `max_tokens`.
    """

    name: str
    digest: str
    architecture: Architecture
    scripts: list[str]
    max_tokens: int
    mean_tokens: float
    cut_share: float


def files_of(record: BackboneRecord) -> BackboneFiles:
    """Finds a stored model's encoder again, or raises a `UserError` that says why it cannot."""
    remedy = "Put it back as it was, or start a new run."
    try:
        files = find_backbone(record["name"])
    except UserError as error:
        raise UserError(f"The run's encoder cannot be had. {error} {remedy}") from None
    if not files:
        raise UserError(f"The run's encoder {record['name']} is missing. {remedy}")
    if files.digest != record["digest"]:
        raise UserError(
            f"{record['name']} no longer has the weights that the task was learned with. {remedy}"
        )
    return files


def cutting_notes(record: BackboneRecord) -> list[str]:
    """Says so if the encoder does not read the ends of some training texts."""
    if record["cut_share"] < 0.005:
        return []
    return [
        f"The pretrained encoder reads only the first {record['max_tokens']} tokens of a text, and "
        f"{record['cut_share']:.0%} of the training texts are longer. The linear path reads them "
        "whole."
    ]


class Slice(NamedTuple):
    """The part of a pretrained encoder that a fine-tuned member keeps.

    >>> Slice(frozen_layers=1, layers=(1, 2, 5), heads=8, feed_forward=256).choices
    {'frozen_layers': 1, 'layers': '1 2 5', 'heads': 8, 'feed_forward': 256}

    Attributes:
        frozen_layers: So many of the lowest layers stay as they are, and are shared by all members.
        layers: The layers above those that are kept and trained, counting from 0.
        heads, feed_forward: How many attention heads and feed-forward units each of `layers` keeps.
    """

    frozen_layers: int
    layers: tuple[int, ...]
    heads: int
    feed_forward: int

    @classmethod
    def whole(cls, architecture: Architecture, frozen_layers: int = 0) -> Self:
        layers = tuple(range(frozen_layers, architecture["layers"]))
        return cls(frozen_layers, layers, architecture["heads"], architecture["units"])

    @classmethod
    def of(cls, choices: Choices, architecture: Architecture) -> Self:
        """Reads a member's choices. What they leave out is kept whole."""
        try:
            whole = cls.whole(architecture, int(choices.get("frozen_layers", 0)))
            given = {**whole.choices, **choices}
            layers = tuple(map(int, str(given["layers"]).split()))
            part = cls(whole.frozen_layers, layers, int(given["heads"]), int(given["feed_forward"]))
        except ValueError as error:
            raise UserError(f"A slice of the encoder is given in whole numbers: {error}.") from None
        fits = 0 < part.heads <= whole.heads and 0 < part.feed_forward <= whole.feed_forward
        fits &= part.frozen_layers >= 0 and bool(layers)
        if not fits or layers != tuple(layer for layer in whole.layers if layer in layers):
            raise UserError(
                f"{part.choices} is not a slice of the encoder. The whole of it is "
                f"{cls.whole(architecture).choices}, and the layers must lie above the frozen ones."
            )
        return part

    @property
    def choices(self) -> Choices:
        return {**self._asdict(), "layers": " ".join(map(str, self.layers))}

    def training_seconds(self, architecture: Architecture) -> float:
        """Estimates one token's part in a training step, on one core of a laptop."""
        frozen = self.whole(architecture)._replace(layers=tuple(range(self.frozen_layers)))
        return 1e-10 * (self.layer_weights(architecture) + frozen.layer_weights(architecture) / 3)

    def layer_weights(self, architecture: Architecture) -> int:
        """Returns the weights of the trained layers' kernels, which decide what they cost."""
        attention = 4 * self.heads * architecture["width"] // architecture["heads"]
        return len(self.layers) * architecture["width"] * (attention + 2 * self.feed_forward)


class ChangeRanks(NamedTuple):
    """The changes that a member applies to frozen layers. Its choices have a digit for each rank.

    >>> ChangeRanks.of({"rank": 4, "read_changes": "2011 0400", "change": "1102"}).line
    ((2, 0, 1, 1), (0, 4, 0, 0), (1, 1, 0, 2))

    Attributes:
        rank: The rank at which its own change starts, or 0 if it trains the layers themselves.
        read, own: The earlier tasks' changes, and its own once that is trained.
        on_tuned: Whether the frozen layers are those that an earlier search has fine-tuned.
    """

    rank: int
    read: tuple[Ranks, ...]
    own: Ranks
    on_tuned: bool

    @classmethod
    def of(cls, choices: Choices) -> Self:
        read = tuple(tuple(map(int, one)) for one in str(choices.get("read_changes", "")).split())
        own = tuple(map(int, str(choices.get("change", ""))))
        return cls(int(choices.get("rank", 0)), read, own, bool(choices.get("on_tuned")))

    @classmethod
    def continuing(cls, earlier: Choices) -> Choices:
        """Returns the choices with which a new change goes on top of an earlier task's member.

        Past a limit, it reads only the first changes of that member's line.
        """
        changes = cls.of(earlier)
        sums = itertools.accumulate(map(statistics.fmean, changes.line))
        read = [
            one for one, rank in zip(changes.line, sums, strict=True) if rank <= _MOST_MEAN_RANK
        ]
        same = {name: value for name, value in earlier.items() if name in _OF_A_LINE}
        on_tuned = changes.on_tuned or not changes.rank
        return {**same, "read_changes": " ".join(map(digits, read)), "on_tuned": on_tuned}

    @property
    def line(self) -> tuple[Ranks, ...]:
        return (*self.read, self.own) if self.own else self.read


_OF_A_LINE = (*Slice._fields, "pairs", "reads", "read_member")


def digits(ranks: Ranks) -> str:
    return "".join(map(str, ranks))
