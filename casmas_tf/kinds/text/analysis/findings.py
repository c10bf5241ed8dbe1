"""What `probe` has found, in sentences, the same in the terminal and in the report."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from casmas_tf.kinds.text.analysis.explaining import text_name
from casmas_tf.kinds.text.scoring import METRICS
from casmas_tf.terminal import table, wrapped

Record = Mapping[str, Any]


class Finding(NamedTuple):
    title: str
    text: str
    alarm: bool


def findings(record: Record) -> list[Finding]:
    found = []
    for name, (title, words) in _PROBES.items():
        probe = record["probes"][name]
        text = f"Not tried: {probe['skipped']}." if "skipped" in probe else words(probe, record)
        found.append(Finding(title, text, probe.get("alarm", False)))
    return found


def verdict(record: Record) -> str:
    tried = sum("skipped" not in probe for probe in record["probes"].values())
    if alarms := [one.title.lower() for one in findings(record) if one.alarm]:
        return f"{len(alarms)} of {tried} probes point to shallow cues: {', '.join(alarms)}."
    return f"None of {tried} probes points to a shallow cue. That is no proof of reasoning."


def scores(record: Record) -> str:
    metric = METRICS[record["metric"]]
    return (
        f"On {record['examples']:,} test examples, the model's {metric.title} is "
        f"{_score(record, record)}. A constant answer gets {record['constant']:.1f}."
    )


def lines(record: Record) -> Iterator[str]:
    """Yields the details of the findings as lines for a terminal."""
    yield f"{scores(record)}\n"
    rows = [(one.title, "ALARM" if one.alarm else "", one.text) for one in findings(record)]
    yield from table(wrapped(rows))
    if cues := cue_rows(record):
        yield from ["", *table(cues)]


def cue_rows(record: Record) -> list[list[str]]:
    """Returns a table of the surest cue words, heading first. It is empty if there are none."""
    rows = [
        [
            *(cue["word"], text_name(cue["text"], 1 if record["form"] == "single" else 2)),
            *(cue["label"], f"{cue['share']:.0%} of {cue['examples']:,}"),
            f"{cue['usual_share']:.0%}",
            *(
                f"{cue[key] / cue['test_examples']:.0%} of {cue['test_examples']:,}"
                if cue["test_examples"]
                else ""
                for key in ("test_labelled", "test_answered")
            ),
        ]
        for cue in record["probes"]["cue_words"].get("cues", ())
    ]
    heading = ["Cue", "In", "Label", "In training", "Usually", "In the test", "Model's answers"]
    return [heading, *rows] if rows else []


def _second_alone(probe: Record, record: Record) -> str:
    text = f"Trained without the first text, the same model scores {_score(probe, record)}."
    if not probe["alarm"]:
        return f"{text} The task cannot be done much better than by a constant answer that way."
    return f"{text}{_lead(probe)} The labels can be guessed in part without comparing the texts."


def _cue_words(probe: Record, record: Record) -> str:
    if not probe["found"]:
        return "No word predicts a label by itself."
    distinct = dict.fromkeys(f'"{cue["word"]}" ({cue["label"]})' for cue in probe["cues"])
    named = ", ".join(list(distinct)[:3])
    count = "1 cue predicts" if probe["found"] == 1 else f"{probe['found']} cues predict"
    expected = "" if probe["alarm"] else " In single texts, that is to be expected."
    return f"{count} a label alone, most surely {named}.{expected}"


def _word_order(probe: Record, record: Record) -> str:
    text = f"With the words of each text shuffled, the model scores {_score(probe, record)}."
    text += _lead(probe)
    return f"{text} It reads little more than a bag of words." if probe["alarm"] else text


def _filler(probe: Record, record: Record) -> str:
    text = f'Repeating "{probe["word"]}" before a text flips {_rate(probe)} answers.'
    return f"{text} Words without meaning sway the model." if probe["alarm"] else text


def _negation(probe: Record, record: Record) -> str:
    text = f"Negating the last text fails to flip {_rate(probe)} right answers that it should flip."
    return f"{text} The model often misses a negation." if probe["alarm"] else text


def _twins(probe: Record, record: Record) -> str:
    text = (
        f"Both are right in {_rate(probe)} twins of {probe['source'] or 'the test split'}, which "
        f"differ in a few words and in their label. Singly {probe['each_right']:.0f}% are right, "
        f"and {probe['same_answer']:.0f}% of the twins get one answer for both."
    )
    return f"{text} The model misses the words that matter." if probe["alarm"] else text


def _score(probe: Record, record: Record) -> str:
    return METRICS[record["metric"]].text(probe["score"], probe["interval"])


def _rate(probe: Record) -> str:
    low, high = probe["interval"]
    return f"{probe['percent']:.0f}% ({low:.0f} to {high:.0f}) of {probe['of']:,}"


def _lead(probe: Record) -> str:
    if probe["lead_kept"] is None:
        return ""
    return f" That is {max(0, probe['lead_kept']):.0%} of the model's lead over a constant answer."


_PROBES = {
    "second_alone": ("Second text alone", _second_alone),
    "cue_words": ("Cue words", _cue_words),
    "word_order": ("Word order", _word_order),
    "filler": ("Filler", _filler),
    "negation": ("Negation", _negation),
    "twins": ("Twins", _twins),
}
