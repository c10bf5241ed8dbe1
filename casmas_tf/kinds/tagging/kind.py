"""Connects tagging to the commands."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from casmas_tf.cells.choice import Cell, is_pretrained, tuned_export
from casmas_tf.data.dataset import Description
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.portable.contents import Contents
from casmas_tf.kinds.abilities import Portable, ReadsBackbone, Suggests, Teachable
from casmas_tf.kinds.kind import Claim, Kind
from casmas_tf.kinds.records import ExampleResults, Scores
from casmas_tf.kinds.tagging import answering, scoring, space, suggesting
from casmas_tf.kinds.tagging.data import formats, splits
from casmas_tf.kinds.tagging.data.splits import TaggingData
from casmas_tf.kinds.tagging.description import TaggingDescription, describe_tagging, metric_of
from casmas_tf.kinds.tagging.distillation import TaggingStudent
from casmas_tf.kinds.tagging.portable import checking
from casmas_tf.kinds.tagging.wording import WORDING
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import Metric
from casmas_tf.settings import (
    DataSettings,
    InspectSettings,
    TaskSettings,
)
from casmas_tf.spaces.model_spec import ModelSpec

if TYPE_CHECKING:
    from casmas_tf.models.parts import ModelParts


class TaggingKind(
    Kind[TaggingData, TaggingDescription], ReadsBackbone, Portable, Suggests, Teachable
):
    """Gives each token of a sentence a tag. The tags may mark spans."""

    name = TaggingData.kind
    flags = ("embeddings",)
    metrics = scoring.METRICS
    wording = WORDING
    description_type = TaggingDescription
    trained_type = answering.TrainedTagger
    bulky_fields = ("words",)
    backbone_minutes = 14.0
    frontier_seconds = 40.0
    sheet_suffixes = (".jsonl", ".json")

    split_fingerprint = staticmethod(splits.fingerprint_of)
    describe = staticmethod(describe_tagging)
    model_space = staticmethod(space.tagging_space)
    tuning_choices = staticmethod(space.tuning_choices)
    check_members = staticmethod(space.check_members)
    made_up_examples = staticmethod(checking.made_up_examples)
    answers_to_compare = staticmethod(checking.answers_to_compare)
    read_pile = staticmethod(suggesting.read_pile)
    guesses = staticmethod(suggesting.guesses)
    sheet_to_label = staticmethod(suggesting.for_annotation_tool)
    student = staticmethod(TaggingStudent)

    def recognises(self, source: Source, settings: TaskSettings) -> bool:
        if settings.first_column:
            return False
        try:
            first = next(iter(splits.tagging_files(source).values()))[0]
            return first.is_file() and formats.looks_tagged(
                first, splits.options_of(source, settings)
            )
        except UserError:
            return False

    def claim(self, source: Source, settings: TaskSettings, like: Description | None) -> Claim:
        return Claim.SURE

    def load(self, source: Source, settings: DataSettings, like: Description | None) -> TaggingData:
        self.refuse_keys_of_other_kinds(source)
        data = splits.load_tagging(source, settings)
        space.require_few_tags(data)
        return data

    def settings_as_described(self, description: TaggingDescription) -> DataSettings:
        settings = super().settings_as_described(description)
        return dataclasses.replace(settings, **self.flags_to_update(description))

    def inspect(self, source: Source, settings: InspectSettings) -> dict[str, Any]:
        data = self.load(source, settings, None).noting_repeats(settings)
        counts = {
            split: collections.Counter(
                span.label for one in own for span in scoring.units_of(one.tags, data.has_spans)
            )
            for split, own in data.splits.items()
        }
        labels = sum(counts.values(), collections.Counter[str]()).most_common()
        return {
            **data.overview,
            "has_spans": data.has_spans,
            "tokens": {s: sum(len(one.tags) for one in own) for s, own in data.splits.items()},
            "labels": {label: {s: own[label] for s, own in counts.items()} for label, _ in labels},
        }

    def notes(self, data: TaggingData, description: TaggingDescription) -> list[str]:
        held_out = (one for split in ("validation", "test") for one in data.splits[split])
        notes = data.split_notes
        if unseen := sorted({tag for one in held_out for tag in one.tags} - set(data.tags)):
            listed = ", ".join(unseen[:5]) + (" and more" if unseen[5:] else "")
            notes.append(f"The training split lacks {listed}, so the model never gives those tags.")
        if all(tag.isdecimal() for tag in data.tags):
            notes.append(
                "The tags are numbers, so each token is scored alone. To learn spans, replace them "
                "with their names, such as B-PER."
            )
        return notes

    def flags_to_update(self, description: TaggingDescription) -> dict[str, Any]:
        return {
            "label_column": description["tag_column"],
            "text_column": description.get("text_column", ""),
        }

    def lost_answers(self, before: TaggingDescription, after: TaggingDescription) -> list[str]:
        return [tag for tag in before["tags"] if tag not in after["tags"]]

    def check_cell_supported(self, cell: Cell) -> None:
        super().check_cell_supported(cell)
        if is_pretrained(cell) and not tuned_export(cell):
            raise UserError(
                f"{cell} is a pretrained transformer, which casmas cannot fit to tags as a cell. "
                "Give it as --embeddings, with --cell=tuned."
            )

    def model_parts(self) -> "ModelParts":
        from casmas_tf.kinds.tagging.model.parts import PARTS

        return PARTS

    def portfolio(self, tasks: Sequence[TaggingData], zoo: str) -> list[ModelSpec]:
        return space.portfolio()

    def backbone_texts(self, data: TaggingData) -> list[str]:
        return [" ".join(sentence.tokens) for sentence in data.splits["train"]]

    def least_weights(self, data: TaggingData) -> int:
        return space.linear_weights(len(data.tags), space.FEWEST_FEATURES)

    def main_metric(self, data: TaggingData) -> Metric:
        return self.metrics[metric_of(data.has_spans)]

    def test_scores(self, data: TaggingData, test: Evaluation) -> Scores:
        scores = scoring.tagging_scores(data.splits["test"], test, data.tags[0], data.has_spans)
        if data.teacher:
            scores["teacher"] = data.teacher
        return scores

    def comparable_metrics(self, results: ExampleResults) -> Sequence[str]:
        return scoring.metrics_of(results["test"])

    def example_scores(self, results: ExampleResults, metric: str, split: str) -> np.ndarray:
        return scoring.parts_of(results["test" if split == "test" else "validation"], metric)

    def whole_description_of(
        self, model: ExportedModel, front_end: Path | None, stored: TaggingDescription | None
    ) -> TaggingDescription:
        return stored or {**self.description_of(model), "words": model.lookup_keys("vocabulary")}

    def portable(self, model: ExportedModel, build_model: Callable[[], Any]) -> Contents:
        from casmas_tf.kinds.tagging.portable.graph import tagger_contents

        return tagger_contents(model, build_model)
