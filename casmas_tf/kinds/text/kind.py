"""Connects labelled texts to the commands."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from casmas_tf.backbone.record import cutting_notes
from casmas_tf.cells.choice import has_encoder
from casmas_tf.data.columns import CLIP_COLUMNS, Columns
from casmas_tf.data.dataset import Description
from casmas_tf.data.labels import label_key
from casmas_tf.data.sources import SHAPES, Source
from casmas_tf.data.words import words_of
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.portable.contents import Contents
from casmas_tf.export.samples import sample_picture, sample_text
from casmas_tf.kinds.abilities import (
    Arrays,
    Explains,
    ExportsCell,
    HasUntrainedBaseline,
    Portable,
    Probes,
    ReadsBackbone,
    Reviews,
    Suggests,
    TakesAdditions,
    Teachable,
    UntrainedBaseline,
)
from casmas_tf.kinds.kind import Claim, Kind
from casmas_tf.kinds.records import ExampleResults, Scores
from casmas_tf.kinds.text import predicting, scoring, suggesting
from casmas_tf.kinds.text.analysis import explaining, findings, probing
from casmas_tf.kinds.text.data import additions, splits
from casmas_tf.kinds.text.data import notes as data_notes
from casmas_tf.kinds.text.data.examples import example_keys, examples_fingerprint
from casmas_tf.kinds.text.data.layouts import find_layout
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.data.targets import Target, class_weights
from casmas_tf.kinds.text.description import (
    TextDescription,
    describe_texts,
    exported_vocabularies,
    further_columns,
)
from casmas_tf.kinds.text.distillation import TextStudent
from casmas_tf.kinds.text.ensemble import space
from casmas_tf.kinds.text.growing.classes import checked_names
from casmas_tf.kinds.text.inspection import inspect_texts
from casmas_tf.kinds.text.linear import costs
from casmas_tf.kinds.text.overlap import word_overlap
from casmas_tf.kinds.text.portable import checking
from casmas_tf.kinds.text.review.record import Review, review_results
from casmas_tf.kinds.text.wording import WORDING, lopsided_cautions
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import Metric
from casmas_tf.settings import (
    DataSettings,
    InspectSettings,
    ModelSettings,
    TaskSettings,
)
from casmas_tf.settings.data import QUESTION_METRICS
from casmas_tf.spaces.model_spec import Choices

if TYPE_CHECKING:
    import keras

    from casmas_tf.models.parts import EarlierTask, Grown, ModelParts

_MOST_PICTURES = 20_000  # Their features are held in memory.

_log = logging.getLogger(__name__)


class TextKind(
    Kind[TextData, TextDescription],
    ExportsCell,
    ReadsBackbone,
    TakesAdditions,
    Reviews,
    Explains,
    Probes,
    Teachable,
    Portable,
    HasUntrainedBaseline,
    Suggests,
):
    """Classification and regression of single texts, pairs, choices and marked words."""

    name = TextData.kind
    aliases = ("text",)
    flags = (
        *("explanation_column", "book", "merge_labels", "unlabelled", "metric", "positive_label"),
        *("group_column", "label_separator", "numeric_columns", "categorical_columns"),
        *("embeddings", "token_table", "max_tokens", "class_weights", "separate_encoders"),
        *("teacher_weight", "teacher_temperature", "augment", "image_column", "backbones"),
    )
    metrics = scoring.METRICS
    wording = WORDING
    description_type = TextDescription
    trained_type = predicting.TrainedTextModel
    bulky_fields = ("words", "subwords", "table_subwords", "earlier_vocabulary")
    input_fields = ("texts", "numeric_columns", "categorical_columns", "pictures")
    # The shift keeps the two texts of a sample from being equal.
    string_samples = MappingProxyType(
        dict.fromkeys(("second", "choices"), lambda position: sample_text(position + 2))
        | {"image": sample_picture}
    )

    split_fingerprint = staticmethod(examples_fingerprint)
    describe = staticmethod(describe_texts)
    model_space = staticmethod(space.text_space)
    portfolio = staticmethod(space.portfolio)
    frozen_heads = staticmethod(space.frozen_heads)
    other_tunings = staticmethod(space.other_tunings)
    tuning_choices = staticmethod(space.tuning_choices)
    check_members = staticmethod(space.check_members)
    made_up_examples = staticmethod(checking.made_up_examples)
    answers_to_compare = staticmethod(checking.answers_to_compare)
    explain = staticmethod(explaining.explain)
    explanation_lines = staticmethod(explaining.lines)
    explanation_notes = staticmethod(explaining.notes)
    probe = staticmethod(probing.probe)
    findings_verdict = staticmethod(findings.verdict)
    findings_lines = staticmethod(findings.lines)
    load_addition = staticmethod(additions.load_addition)
    rows_to_keep = staticmethod(additions.rows_to_keep)
    relabelled_rows = staticmethod(additions.relabelled_rows)
    scores_apart = staticmethod(additions.scores_apart)
    checked_names = staticmethod(checked_names)
    student = staticmethod(TextStudent)
    read_pile = staticmethod(suggesting.read_pile)
    guesses = staticmethod(suggesting.guesses)

    def recognises(self, source: Source, settings: TaskSettings) -> bool:
        return source.generator != SHAPES

    def claim(self, source: Source, settings: TaskSettings, like: Description | None) -> Claim:
        """Labelled texts are texts wherever they lie, unless they are single texts about clips."""
        try:
            finder = splits.column_finder(source, settings, Columns.of(like))
            table = finder.read(next(iter(source.files().values())))
            layout = find_layout(table, finder)
            finder.following(layout).label_columns(table, layout.read, required=True)
        except UserError:
            return Claim.LAST_RESORT
        about_clips = table.names_are_guessed or any(map(table.all_named, CLIP_COLUMNS))
        is_sure = (
            bool(finder.given.text or layout.columns.image)
            or layout.form != "single"
            or not about_clips
        )
        return Claim.SURE if is_sure else Claim.POSSIBLE

    def load(self, source: Source, settings: DataSettings, like: Description | None) -> TextData:
        data = splits.load_texts(source, settings, Columns.of(like))
        if isinstance(settings, ModelSettings):  # This only finds a mistake before any training.
            class_weights(settings.class_weights, data.target, data.class_sizes("train"))
            _check_pictures(data, settings)
        return data

    def settings_as_described(self, description: TextDescription) -> DataSettings:
        numeric, categorical = further_columns(description)
        classes = description["classes"]
        return dataclasses.replace(
            super().settings_as_described(description),
            text_column=Columns.of(description).text,
            explanation_column=Columns.of(description).explanation,
            image_column=Columns.of(description).image,
            label_separator=description.get("separator", ""),
            numeric_columns=numeric,
            categorical_columns=categorical,
            metric=description["metric"],
            positive_label=description["positive"],
            unlabelled=description["unlabelled"],
            merge_labels=len({*map(label_key, classes)}) == len(classes),
        )

    def warn_about(self, data: TextData) -> None:
        splits.warn_of_left_out(data.files.values())
        sizes = {} if data.addition else data.class_sizes("train")
        for caution in lopsided_cautions(data.target.metric, sizes):
            _log.warning("%s: %s", data.source.name, caution)

    def inspect(self, source: Source, settings: InspectSettings) -> dict[str, Any]:
        return inspect_texts(self.load(source, settings, None).noting_repeats(settings), settings)

    def notes(self, data: TextData, description: TextDescription) -> list[str]:
        split = functools.partial(words_of, version=description["tokenizer"])
        train, held_out = (
            [t for one in data.splits[s] for t in one.texts] for s in ("train", "validation")
        )
        reader = "The model"
        if "mean_tokens" in description:
            reader = "The linear path reads whole texts, but a network"
        found = data_notes.label_notes(data)
        found += data_notes.cutting_notes(train, split, description["max_tokens"], reader)
        found += data_notes.choice_notes(data)
        if "words" in description and "subwords" not in description:
            is_known = set(description["words"]).__contains__
            unknown = data_notes.unknown_word_notes(held_out, split, is_known)
            found += [f"In the validation split, {note}" for note in unknown]
        if backbone := description.get("backbone"):
            found += cutting_notes(backbone)
        elif "subwords" in description and "token_table" not in description and not data.teaching:
            found += data_notes.scarcity_notes(data)
        return found

    def flags_to_update(self, description: TextDescription) -> Mapping[str, Any]:
        has_positive = description["metric"] in ("f1", "accuracy_f1", "f1_exact_match")
        numeric, categorical = further_columns(description)
        return {
            "numeric_columns": tuple(numeric),
            "categorical_columns": tuple(categorical),
            **({"image_column": image} if (image := Columns.of(description).image) else {}),
            "metric": description["metric"],
            "positive_label": description["positive"] if has_positive else "",
            "class_weights": description["weighting"],
        }

    def lost_answers(self, before: TextDescription, after: TextDescription) -> list[str]:
        kept = set(map(label_key, after["classes"]))
        return [name for name in before["classes"] if label_key(name) not in kept]

    def model_choices(self, settings: ModelSettings) -> Choices:
        return {**super().model_choices(settings), "separate_encoders": settings.separate_encoders}

    def model_parts(self) -> "ModelParts":
        from casmas_tf.kinds.text.model.parts import PARTS

        return PARTS

    def backbone_texts(self, data: TextData) -> list[str]:
        """The members on a text encoder could not see a picture."""
        texts = [] if data.pictures else data.texts_for_vocabulary(rare_words=False)
        return [text for _, text in texts]

    def least_weights(self, data: TextData) -> int:
        outputs = 1 if data.form == "choice" else len(data.classes) or 1
        return costs.linear_weights(outputs, costs.FEWEST_FEATURES)

    def describe_for_search(
        self,
        description: TextDescription,
        data: TextData,
        settings: ModelSettings,
        fixed: Choices,
        earlier: Sequence[TextDescription],
    ) -> TextDescription:
        from casmas_tf.kinds.text.ensemble.describing import for_networks

        return for_networks(description, data, fixed, settings.vocabulary_size, earlier)

    def grown(self, earlier: "EarlierTask", sums: Arrays, data: TextData) -> "Grown":
        from casmas_tf.kinds.text.growing.learning import grown

        return grown(self.model_parts(), earlier, sums, data)

    def relabelled(self, earlier: "EarlierTask", sums: Arrays, names: Mapping[str, str]) -> "Grown":
        from casmas_tf.kinds.text.growing.learning import relabelled

        return relabelled(self.model_parts(), earlier, sums, names)

    def untrained_baseline(self, data: TextData) -> UntrainedBaseline | None:
        return word_overlap(data) if data.answers_from_a_list else None

    def main_metric(self, data: TextData) -> Metric:
        return self.metrics[data.target.metric]

    def test_scores(self, data: TextData, test: Evaluation) -> Scores:
        scores = scoring.text_scores(data.target, test, data.trivial_answer)
        if not data.addition:  # Added rows say nothing of the balance of all that it has learned.
            scores["class_sizes"] = data.class_sizes("train")
        if data.form == "choice":
            scores["chance"] = 100 / len(data.classes)
        if data.teaching:
            scores["teacher"] = data.teaching.record
        return scores

    def example_results(
        self, data: TextData, validation: Evaluation, test: Evaluation
    ) -> scoring.TextResults:
        keys = {split: example_keys(data.splits[split]) for split in ("validation", "test")}
        results = super().example_results(data, validation, test)
        return cast(scoring.TextResults, {**data.target.record, **results, "keys": keys})

    def review(self, task: Any, results: ExampleResults) -> Review:
        from casmas_tf.kinds.text.review.learning_curve import learning_curve
        from casmas_tf.kinds.text.review.suspects import find_suspects

        found = review_results(task, results)
        if task.objective.thresholds:
            found["label_thresholds"] = task.objective.thresholds
        if task.data.pictures:  # The rest is judged by a linear model of the texts alone.
            return found
        if curve := learning_curve(task, results):
            found["learning_curve"] = curve
        if task.data.classes and not task.data.addition:  # Added rows may have a single class.
            found["suspects"] = find_suspects(task)
        return found

    def comparable_metrics(self, results: ExampleResults) -> Sequence[str]:
        unknown = () if "question" in results["test"] else QUESTION_METRICS
        return [name for name in Target.of(results).metrics if name not in unknown]

    def example_scores(self, results: ExampleResults, metric: str, split: str) -> np.ndarray:
        columns = results["test" if split == "test" else "validation"]
        return scoring.example_parts(Target.of(results), metric, columns)

    def whole_description_of(
        self, model: ExportedModel, front_end: Path | None, stored: TextDescription | None
    ) -> TextDescription:
        description = stored or self.description_of(model)
        if stored or "encoder" in description or not has_encoder(model.card["cell"]):
            return description
        return description | exported_vocabularies(model)

    def model_flags(self, model: ExportedModel) -> Mapping[str, Any]:
        return {**super().model_flags(model), "tokenizer": self.description_of(model)["tokenizer"]}

    def portable(self, model: ExportedModel, build_model: Callable[[], Any]) -> Contents:
        from casmas_tf.kinds.text.portable.building import text_contents

        if "pictures" in model.card:
            raise UserError("A model that sees pictures is only a SavedModel.")
        return text_contents(model, build_model)

    def front_end_record(self, description: TextDescription) -> Mapping[str, Any] | None:
        if "words" not in description or "subwords" in description:
            return None
        return {"words": description["words"], "tokenizer": description["tokenizer"]}

    def front_end_layers(self, record: Path, kernel: np.ndarray) -> "keras.Sequential":
        from casmas_tf.kinds.text.model.signatures import keras_front_end

        return keras_front_end(record, kernel)


def _check_pictures(data: TextData, settings: ModelSettings) -> None:
    if (count := len(data.pictures)) > _MOST_PICTURES:
        raise UserError(
            f"{data.source.name} has {count:,} pictures, and the limit is {_MOST_PICTURES:,}."
        )
    if not count and not settings.has_default("backbones") and not hasattr(settings, "from_run"):
        raise UserError(
            f"--backbones needs pictures, and {data.source.name} has no --image_column."
        )
