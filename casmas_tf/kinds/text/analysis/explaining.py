"""An explanation in words, the same in the terminal and on its page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Row = Mapping[str, Any]
METHODS = {"gradients": "Integrated gradients", "occlusion": "Occlusion"}


class Token(NamedTuple):
    word: str
    text: int
    value: float


def methods(row: Row) -> list[str]:
    return [method for method in METHODS if method in row["texts"][0]]


def strongest(row: Row, count: int = 3) -> list[Token]:
    """The tokens that speak most for the answer, by the first of the methods."""
    tokens = [
        Token(word, place, value)
        for place, text in enumerate(row["texts"])
        for word, value in zip(text["tokens"], text[methods(row)[0]], strict=True)
        if value > 0
    ]
    return sorted(tokens, key=lambda token: -token.value)[:count]


def text_name(place: int, count: int) -> str:
    if count > 2 and place:
        return f"choice {place}"
    return ("first", "second")[place] if count > 1 else "text"


def heading(number: int, row: Row) -> str:
    ids = ", ".join(f"{name} {value}" for name, value in row["ids"].items())
    if "score" in row:
        return f"{ids or f'Row {number}'}: {row['score']:.2f}"
    return f"{ids or f'Row {number}'}: {row['label']} ({row['probabilities'][row['label']]:.0%})"


def summary(row: Row) -> str:
    what = "The score is" if "score" in row else "The log-odds are"
    text = f"{what} {row['evidence']:+.2f}, and {row['blank_evidence']:+.2f} with all tokens blank."
    named = ", ".join(f'"{token.word}" {token.value:+.2f}' for token in strongest(row))
    return f"{text} Strongest: {named}." if named else text


def notes(result: Row) -> list[str]:
    rows = result["rows"]
    found = [
        f'The model leans on "{cue["word"]}" in the {text_name(cue["text"], 2)} text. It is the '
        f"strongest token in {cue['leads']} of the {cue['examples']} rows that have it, and "
        f"{cue['share']:.0%} of them are answered {cue['label']}. 'casmas probe' looks further."
        for cue in result.get("cues", ())
    ]
    if result["method"] == "attribution" and "gradients" not in methods(rows[0]):
        found.append("A fine-tuned transformer is explained by occlusion alone.")
    return found


def frame_names(row: Row) -> Sequence[str]:
    """Times, where they are known, or else the frames' numbers from 0."""
    return (
        [f"{time:g}s" for time in row["seconds"]]
        if "seconds" in row
        else list(map(str, row["frames"]))
    )
