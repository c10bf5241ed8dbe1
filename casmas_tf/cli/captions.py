"""What `score` and `extract` print. These two commands exist for captioning alone."""

from collections.abc import Iterator, Mapping
from typing import Any

from casmas_tf.kinds.captions.scoring import METRICS, REPORTED
from casmas_tf.kinds.captions.wording import NO_METEOR
from casmas_tf.terminal import table

_ENOUGH_FOR_CIDER = 20


def scores(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    rows = [("clips", f"{result['clips']:,}")]
    for name in REPORTED:
        score, interval = result[name], result["intervals"].get(name, ())
        rows.append((name, "unavailable" if score is None else METRICS[name].text(score, interval)))
    yield from table(rows)
    if result["meteor"] is None:
        yield f"Note: {NO_METEOR}"
    if result["clips"] < _ENOUGH_FOR_CIDER:
        yield "Note: CIDEr weighs words by how many clips have them, and is unsound on so few."


def extraction(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    recipe, side = result["recipe"], result["recipe"].get("grid")
    yield from table(
        [
            ("Features", f"{result['output']}, {recipe['width']:,} wide"),
            ("Backbones", ", ".join(recipe["backbones"])),
            ("Grid", f"{side} by {side}")
            if side
            else ("Frames a second", f"{recipe['frames_per_second']:g}"),
            (
                "Photos" if side else "Videos",
                f"{len(result['made']):,} extracted, {len(result['kept']):,} already there",
            ),
            *(("Failed", reason) for reason in result["failed"].values()),
        ]
    )
