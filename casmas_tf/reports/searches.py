"""A search in words and tables, the same in the terminal and in the report."""

import math
from collections.abc import Mapping

from casmas_tf.cells.member_types import LINEAR_MODEL
from casmas_tf.kinds.registry import kind_named
from casmas_tf.reports.models import sorts_text
from casmas_tf.runs.records import SearchRecord, TrainResult
from casmas_tf.terminal import Rows, counted


def summary(search: SearchRecord) -> str:
    """Returns a phrase such as "reinforce on sick, 40 cells ranked, 6 trained alone"."""
    searched = f"{search['strategy']} on {' + '.join(search['validation_examples'])}"
    if "trials" in search:
        cells = [one["cell"] for one in search["trials"] if one["cell"] != LINEAR_MODEL.name]
        return f"{searched}, {sorts_text(cells) or '0 networks'} tried"
    rounds, ranked = search["shortlist"], counted(len(search["ranking"]), "cell")
    text = f"{searched}, {ranked} ranked"
    return text + (f", {len(rounds[0]['ranking'])} trained alone" if rounds else "")


def ranking_cautions(validation_sizes: Mapping[str, int], kind: str) -> list[str]:
    """Warns of small validation splits. The margin is the 95% interval of an accuracy of 50%."""
    return [
        f"The validation split of {name} is too small to rank cells well: {size:,} examples leave "
        f"a score uncertain by about {98 / math.sqrt(size):.0f} points, more than most cells "
        "differ."
        for name, size in validation_sizes.items()
        if size < kind_named(kind).wording.enough_to_rank
    ]


def cautions(result: TrainResult) -> list[str]:
    """Returns the `ranking_cautions` of every search in a run."""
    if "search" not in result or "trials" in result["search"]:  # A model search ranks by loss.
        return []
    searches = [result["search"], *result.get("single_task_searches", {}).values()]
    return ranking_cautions(
        {name: size for one in searches for name, size in one["validation_examples"].items()},
        next(iter(result["tasks"].values()))["kind"],
    )


def curves(search: SearchRecord) -> dict[str, str]:
    """Returns the title of each search log that is worth drawing, by the log's name."""
    own = {f"reward/{name}": f"Reward on {name}" for name in search["validation_examples"]}
    entropy = "Entropy of the controller (nats)"
    return {"loss": "Training loss", "reward": "Reward", **own, "entropy": entropy}


def ranking_rows(search: SearchRecord) -> Rows:
    """Returns a heading, and then the best cells under shared weights."""
    ranking = search["ranking"]
    return [
        [f"Best of {len(ranking)} distinct cells", "Validation, shared weights"],
        *([entry["cell"], f"{entry['shared_weight_score']:.1f}"] for entry in ranking[:5]),
    ]


def shortlist_rows(search: SearchRecord) -> Rows:
    """Returns a heading, and then each cell's score in the rounds that it reached, winner first."""
    rounds = [
        {e["cell"]: f"{e['score']:.1f}" for e in one["ranking"]} for one in search["shortlist"]
    ]
    cells = dict.fromkeys(cell for scores in reversed(rounds) for cell in scores)
    return [
        ["Cell", *(f"Epoch {one['epochs']}" for one in search["shortlist"])],
        *([cell, *(scores.get(cell, "") for scores in rounds)] for cell in cells),
    ]
