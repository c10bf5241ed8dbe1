"""What a model stores of its pretrained encoder, and which part of it a member uses."""

from typing import NamedTuple, Self, TypedDict

from casmas_tf.backbone.files import Architecture
from casmas_tf.errors import UserError
from casmas_tf.spaces.model_spec import Choices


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
