"""Connects captioning to the commands."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from casmas_tf.cells.choice import NEAREST, Cell, require_recurrent
from casmas_tf.cells.member_types import NAMED_TYPES
from casmas_tf.data.dataset import Description
from casmas_tf.data.sources import SHAPES, Source
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.samples import sample_picture
from casmas_tf.kinds.abilities import (
    Explains,
    ExportsCell,
    HasUntrainedBaseline,
    Rated,
    SearchesModels,
    UntrainedBaseline,
)
from casmas_tf.kinds.captions import answering, explaining, ratings, scoring, space
from casmas_tf.kinds.captions.data import splits
from casmas_tf.kinds.captions.data.clips import references_fingerprint, split_clips
from casmas_tf.kinds.captions.data.folders import is_for_captions
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.description import (
    CaptionDescription,
    describe_captions,
    holds_training_captions,
    with_exported_fields,
)
from casmas_tf.kinds.captions.inspection import inspect_clips
from casmas_tf.kinds.captions.meteor import coco_module
from casmas_tf.kinds.captions.videos import cached_features
from casmas_tf.kinds.captions.wording import WORDING
from casmas_tf.kinds.kind import Kind
from casmas_tf.kinds.records import ExampleResults, Scores
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import Metric
from casmas_tf.settings import (
    CaptionSettings,
    DataSettings,
    ModelSettings,
    TaskSettings,
)
from casmas_tf.spaces.model_spec import Choices, ModelSpec

if TYPE_CHECKING:
    import keras

    from casmas_tf.models.parts import ModelParts


class CaptionKind(
    Kind[CaptionData, CaptionDescription],
    SearchesModels,
    ExportsCell,
    Explains,
    HasUntrainedBaseline,
    Rated,
):
    """Writes a caption for a video clip or a photo, from the features of its frames."""

    name = CaptionData.kind
    flags = (
        *("backbones", "frames_per_second", "max_frames", "max_words", "token_table"),
        *CaptionSettings.flag_names(),
    )
    metrics = scoring.METRICS
    wording = WORDING
    description_type = CaptionDescription
    trained_type = answering.TrainedCaptioner
    bulky_fields = ("words", "feature_mean")
    input_fields = ("feature_width",)
    string_samples = MappingProxyType({"frames": sample_picture})
    unpinned_outputs = ("caption",)  # It may equal a training caption.
    latency_needs_training = True
    search_minutes = 8.0

    split_fingerprint = staticmethod(references_fingerprint)
    inspect = staticmethod(inspect_clips)
    describe = staticmethod(describe_captions)
    model_space = staticmethod(space.caption_space)
    check_members = staticmethod(space.check_members)
    holds_training_rows = staticmethod(holds_training_captions)
    explain = staticmethod(explaining.explain)
    write_sheet = staticmethod(ratings.write_sheet)
    read_ratings = staticmethod(ratings.read_ratings)

    def recognises(self, source: Source, settings: TaskSettings) -> bool:
        if source.path is None:
            return source.generator == SHAPES
        return not source.entry and is_for_captions(source.path, settings.encoding)

    def load(self, source: Source, settings: DataSettings, like: Description | None) -> CaptionData:
        coco_module("cider")  # Otherwise a missing extra would show only after the training.
        listing = splits.list_clips(source, settings.encoding)
        split_clips(listing.clips, settings, str(source.path))  # Fails before a long extraction.
        listing = splits.with_features(listing, functools.partial(cached_features, settings))
        return splits.load_captions(source, listing, settings)

    def settings_as_described(self, description: CaptionDescription) -> DataSettings:
        recipe = description["extraction"] or {}
        extraction = {name: recipe[name] for name in ("backbones", "frames_per_second") if recipe}
        return dataclasses.replace(super().settings_as_described(description), **extraction)

    def warn_about(self, data: CaptionData) -> None:
        splits.warn_of_left_out_clips(data.listing)

    def model_choices(self, settings: ModelSettings) -> Choices:
        choices = {**super().model_choices(settings), "average_weights": settings.average_weights}
        return choices | (
            {"self_critical": settings.self_critical} if settings.self_critical else {}
        )

    def check_cell_supported(self, cell: Cell) -> None:
        others = [name for name, sort in NAMED_TYPES.items() if sort.member or not sort.is_network]
        require_recurrent(cell, "decode captions", others)

    def model_parts(self) -> "ModelParts":
        from casmas_tf.kinds.captions.model.parts import PARTS

        return PARTS

    def portfolio(self, tasks: Sequence[CaptionData], zoo: str) -> list[ModelSpec]:
        return space.portfolio()

    def least_weights(self, data: CaptionData) -> int:
        return space.least_weights(len(data.mean))

    def untrained_baseline(self, data: CaptionData) -> UntrainedBaseline:
        from casmas_tf.kinds.captions.nearest import NearestClips

        nearest = NearestClips(data)
        scored = (nearest.evaluate(data.splits[split]) for split in ("validation", "test"))
        return UntrainedBaseline(NEAREST, *scored)

    def main_metric(self, data: CaptionData) -> Metric:
        return self.metrics["cider"]

    def test_scores(self, data: CaptionData, test: Evaluation) -> Scores:
        return scoring.caption_scores(test, data.splits["test"], data.splits["train"])

    def comparable_metrics(self, results: ExampleResults) -> Sequence[str]:
        """BLEU and METEOR are not offered, because they are not means over the clips."""
        return ("cider", "rouge_l")

    def whole_description_of(
        self, model: ExportedModel, front_end: Path | None, stored: CaptionDescription | None
    ) -> CaptionDescription:
        return stored or with_exported_fields(model, front_end)

    def typical_steps(self, model: ExportedModel) -> int:
        return self.description_of(model)["max_frames"]

    def front_end_record(self, description: CaptionDescription) -> Mapping[str, Any] | None:
        if "grams" in description:  # An ensemble's networks average frames before the cell.
            return None
        mean, scale = description["feature_mean"], description["feature_scale"]
        return {"feature_mean": mean, "feature_scale": scale}

    def front_end_layers(self, record: Path, kernel: np.ndarray) -> "keras.Sequential":
        from casmas_tf.kinds.captions.model.signatures import keras_front_end

        return keras_front_end(record, kernel)

    def explanation_lines(self, row: Mapping[str, Any], number: int) -> Iterator[str]:
        return explaining.lines(row)
