"""Captioning's own parts of summaries, reports and zoo cards."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from casmas_tf.kinds.captions.description import CaptionDescription, grid_of
from casmas_tf.kinds.captions.explaining import frame_names
from casmas_tf.kinds.captions.inspection import inspection_lines
from casmas_tf.kinds.captions.meteor import REMEDY
from casmas_tf.kinds.captions.scoring import REPORTED, Variety
from casmas_tf.kinds.records import Scores
from casmas_tf.kinds.wording import ConstantAnswer, Wording
from casmas_tf.terminal import Rows

NO_METEOR = f"METEOR is unavailable without Java, so the mean is of three metrics. {REMEDY}"


class _CaptionWording(Wording):
    def reported_metrics(self, scores: Scores) -> Sequence[str]:
        return REPORTED

    def score_rows(self, scores: Scores) -> Rows:
        if not (variety := cast(Variety | None, scores.get("variety"))):
            return []
        text = (
            "{captions:,} different captions, with {words:,} different words. The commonest is "
            "given {commonest:,} times."
        )
        return [("Variety", text.format_map(variety))]

    def constant_answer(self, scores: Scores) -> ConstantAnswer:
        caption = scores["majority"].get("label")
        return ConstantAnswer("Constant caption", "one caption", f'"{caption}"' if caption else "")

    def cautions(self, scores: Scores) -> list[str]:
        return [] if "meteor" in scores["test"] else [NO_METEOR]

    def inspection_lines(self, task: Mapping[str, Any]) -> Iterator[str]:
        return inspection_lines(task)

    def zoo_facts(self, description: CaptionDescription, *, whole: bool) -> Mapping[str, Any]:
        origin = "that casmas did not extract, so it cannot make them for a new video"
        if recipe := description["extraction"]:
            backbones = ", ".join(recipe["backbones"])
            side, rate = grid_of(description), recipe["frames_per_second"]
            origin = f"from {backbones}, " + (
                f"{side} by {side} a photo" if side else f"{rate:g} a second"
            )
        features = f"Vectors of {description['feature_width']:,} {origin}"
        return {**({"classes": []} if whole else {}), "features": features}

    def shareable_scores(self, scores: Scores) -> Mapping[str, Any]:
        """The constant caption is left out, because it is a row of the data."""
        return {"majority": {**scores["majority"], "label": None}}


WORDING = _CaptionWording(
    examples="captions",
    model="captioner",
    templates=Path(__file__).with_name("templates"),
    template_names={"frame_names": frame_names},
    epoch_chosen_by=("mean", "mean of the metrics"),
)
