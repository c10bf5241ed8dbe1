"""How a kind's tasks and scores are put into words. The defaults suit a simple kind."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from casmas_tf.kinds.records import Scores
from casmas_tf.terminal import Rows, table


class ConstantAnswer(NamedTuple):
    """What to call the baseline that always gives the same answer.

    Attributes:
        heading: Its name in a table, such as "Majority class".
        phrase: Completes the words "always answering ...".
        answer: The answer as it is shown, if it is known.
    """

    heading: str
    phrase: str
    answer: str


@dataclasses.dataclass(frozen=True)
class Wording:
    """The kind's own parts of summaries, reports and zoo cards.

    Attributes:
        examples: What the kind is for, such as "texts".
        model: What the zoo calls a whole model, such as "classifier".
        templates: A folder of Jinja templates. Reports include its `samples.html.jinja`, if any.
        template_names: Further names that those templates can use.
        enough_to_rank: The fewest validation examples that rank cells without a warning.
        epoch_chosen_by: If epochs are not chosen by the main metric, the name of the metric that
            chooses them, and what to call it.
    """

    examples: str
    model: str
    templates: Path | None = None
    template_names: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    epoch_chosen_by: tuple[str, str] | None = None
    enough_to_rank: int = 1000

    def reported_metrics(self, scores: Scores) -> Sequence[str]:
        """Returns the metrics to list. One that has no score is listed as unavailable."""
        return list(scores["test"])

    def score_rows(self, scores: Scores) -> Rows:
        """Returns further facts about the scores, each as a heading and a text."""
        return []

    def constant_answer(self, scores: Scores) -> ConstantAnswer:
        return ConstantAnswer("Constant answer", "the same", scores["majority"].get("label") or "")

    def answers_table(self, scores: Scores) -> Rows:
        """Returns a table about the test answers, such as a confusion matrix, heading first."""
        return []

    def review_tables(self, scores: Scores) -> list[Rows]:
        """Returns the parts of a task's `review` that the closing summary prints."""
        return []

    def cautions(self, scores: Scores) -> list[str]:
        """Returns what a reader should know before trusting the scores."""
        return []

    def inspection_lines(self, task: Mapping[str, Any]) -> Iterator[str]:
        """Yields the result of `Kind.inspect` as lines for a terminal."""
        return table(split_rows(task, examples=task["examples"]))

    def zoo_facts(self, description: Any, *, whole: bool) -> Mapping[str, Any]:
        """Returns the `classes` and `features` for a zoo card, of a `whole` model or its cell."""
        return {}

    def shareable_scores(self, scores: Scores) -> Mapping[str, Any]:
        """Returns the fields to add to or replace in the scores on a zoo card."""
        return {}


def split_rows(task: Mapping[str, Any], **counted: Mapping[str, int]) -> list[list[str]]:
    """Returns a table with a column for each split: its origin, and then each of the counts."""
    rows = [[name, *(f"{n:,}" for n in counts.values())] for name, counts in counted.items()]
    return [["", *task["examples"]], ["from", *task["origins"].values()], *rows]


def length_summary(lengths: Sequence[int], limit: int) -> dict[str, float]:
    """Sums up sequence lengths: how many are `cut` at the limit, and the share that is `lost`."""
    return {
        "mean": sum(lengths) / len(lengths),
        "longest": max(lengths),
        "cut": sum(length > limit for length in lengths),
        "lost": sum(max(0, length - limit) for length in lengths) / max(1, sum(lengths)),
    }


def length_row(name: str, summary: Mapping[str, float], unit: str) -> list[str]:
    """Returns a `length_summary` as a row of a table."""
    mean, longest, cut = (summary[key] for key in ("mean", "longest", "cut"))
    return [f"  {name}", f"{mean:.1f}", f"{longest:,}", f"{cut:,} {unit}"]
