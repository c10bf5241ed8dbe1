"""What a fitted estimator shows of its run."""

import html
from typing import Any

from casmas_tf.reports.models import member_name
from casmas_tf.runs.records import RunResult, SearchRecord


class Report(str):
    """A run's `report.html`. A notebook shows it as a page."""

    def __repr__(self) -> str:
        return f"<the report, {len(self):,} characters of HTML>"

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles away from the notebook."""
        style = "width: 100%; height: 40em; border: 0; background: white"
        return f'<iframe srcdoc="{html.escape(self)}" style="{style}"></iframe>'


def leaderboard(result: RunResult, task: str) -> list[dict[str, Any]]:
    """Returns a row for each model that was tried, the best first. `score` is on validation."""
    assert result["command"] != "tune"
    if not (search := _search_of(result, task)):
        trained = result["tasks"][task]
        score = trained["validation"][trained["metric"]]
        return [{"cell": trained["cell"], "score": score, "chosen": True}]
    if "trials" not in search:
        return [{**rank, "chosen": rank["cell"] == search["cell"]} for rank in search["ranking"]]
    return [
        {
            "trial": trial["number"],
            "model": member_name(trial),
            "cell": trial["cell"],
            "score": trial["score"],
            "loss": trial["loss"],
            "chosen": trial["number"] in search["chosen"],
            "outcome": trial["outcome"],
            "weights": trial["weights"],
            "choices": dict(trial["choices"]),
        }
        for trial in sorted(search["trials"], key=lambda row: (row["loss"] is None, row["loss"]))
    ]


def _search_of(result: RunResult, task: str) -> SearchRecord | None:
    if result["command"] == "continual":
        return [step["search"] for step in result["step_details"] if step["task"] == task][-1]
    return None if result["command"] == "tune" else result.get("search")
