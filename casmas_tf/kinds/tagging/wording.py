"""Tagging's own parts of summaries, reports and zoo cards."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from casmas_tf.kinds.records import Scores
from casmas_tf.kinds.tagging.description import TaggingDescription
from casmas_tf.kinds.tagging.scoring import TaggingScores
from casmas_tf.kinds.wording import ConstantAnswer, Wording, split_rows
from casmas_tf.terminal import Rows, table

_MOST_LISTED = 20


class _TaggingWording(Wording):
    def constant_answer(self, scores: Scores) -> ConstantAnswer:
        return ConstantAnswer("Constant tag", "one tag", scores["majority"].get("label") or "")

    def answers_table(self, scores: Scores) -> Rows:
        labels = cast(TaggingScores, scores).get("labels", [])
        more = f"Label ({_MOST_LISTED} of {len(labels)})" if len(labels) > _MOST_LISTED else "Label"
        rows = [[more, "In the test split", "Precision", "Recall", "F1"]]
        for one in labels[:_MOST_LISTED]:
            wholes = one["predicted"], one["expected"], (one["predicted"] + one["expected"]) / 2
            shares = [f"{100 * one['correct'] / whole:.1f}" if whole else "" for whole in wholes]
            rows.append([one["label"], f"{one['expected']:,}", *shares])
        return rows if labels else []

    def inspection_lines(self, task: Mapping[str, Any]) -> Iterator[str]:
        unit = "spans" if task["has_spans"] else "tokens"
        counts = {"sentences": task["examples"], "tokens": task["tokens"]}
        by_label = {f"  {unit} of {label}": own for label, own in task["labels"].items()}
        return table(split_rows(task, **counts, **by_label))

    def zoo_facts(self, description: TaggingDescription, *, whole: bool) -> Mapping[str, Any]:
        return {"classes": description["tags"]}


WORDING = _TaggingWording(
    examples="tagged sentences", model="tagger", templates=Path(__file__).with_name("templates")
)
