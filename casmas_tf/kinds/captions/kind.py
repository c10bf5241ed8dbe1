"""Video captioning, for the commands."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from casmas_tf.cells.choice import Cell, require_recurrent
from casmas_tf.commands.extract import cached_features
from casmas_tf.data.sources import Source
from casmas_tf.data.split_files import SPLITS
from casmas_tf.errors import UserError
from casmas_tf.kinds.captions import answering
from casmas_tf.kinds.captions.data import splits as clip_splits
from casmas_tf.kinds.captions.data.clips import Clip, references_fingerprint, split_clips
from casmas_tf.kinds.captions.data.splits import CaptionData, Listing, clip_frames
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.kinds.captions.scoring import cider_by_clip, evaluate_captions
from casmas_tf.kinds.kind import Description, Kind, Record, length_record, score_record
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.pipeline.model_lookup import ExportedModel
from casmas_tf.settings import (
    DataSettings,
    EvaluateSettings,
    InspectSettings,
    ModelSettings,
    PredictSettings,
)

if TYPE_CHECKING:
    from casmas_tf.training.task import Task


class CaptionKind(Kind[CaptionData]):
    def load(self, source: Source, settings: DataSettings, like: Description | None) -> CaptionData:
        listing = clip_splits.list_clips(source)
        split_clips(listing.clips, settings, str(source.path))  # Fails before a long extraction.
        return clip_splits.load_captions(source, _with_features(listing, settings), settings)

    def settings_as_described(self, source: Source, description: Description) -> DataSettings:
        recipe = description["extraction"] or {}
        made = {name: recipe[name] for name in ("backbones", "frames_per_second") if recipe}
        return dataclasses.replace(super().settings_as_described(source, description), **made)

    def warn_of_left_out(self, data: CaptionData) -> None:
        clip_splits.warn_of_left_out_clips(data.listing)

    def describe(self, data: CaptionData, settings: ModelSettings) -> Record:
        from casmas_tf.kinds.captions.task import describe_captions

        return describe_captions(data, settings)

    def check_cell_supported(self, cell: Cell) -> None:
        require_recurrent(cell, "decode captions")

    def task_type(self, cell: int | str) -> Callable[..., "Task"]:
        from casmas_tf.kinds.captions.task import CaptionTask

        return CaptionTask

    def examples_header(self, data: CaptionData) -> Record:
        splits = ("validation", "test")
        return {"fingerprints": {s: references_fingerprint(data.splits[s]) for s in splits}}

    def test_scores(self, data: CaptionData, test: Evaluation) -> Record:
        return _scores(test, data.splits["test"], data.splits["train"])

    def inspect(self, source: Source, settings: InspectSettings) -> Record:
        """Videos are counted, but not decoded."""
        listing = clip_splits.list_clips(source)
        splits, origins = split_clips(listing.clips, settings, str(source.path))
        words = [len(caption_words(text)) for clip in splits["train"] for text in clip.captions]
        lengths, features = {"words": length_record(words, settings.max_words)}, None
        if listing.store:
            data = clip_splits.load_captions(source, listing, settings)
            lengths["frames"] = length_record(data.frame_counts, settings.max_frames)
            store = data.store
            features = {"path": store.place, "width": len(data.mean), "extraction": store.recipe}
        return {
            "kind": CaptionData.kind,
            "examples": {split: len(clips) for split, clips in splits.items()},
            "captions": {s: sum(len(clip.captions) for clip in own) for s, own in splits.items()},
            "origins": origins,
            "max_words": settings.max_words,
            "max_frames": settings.max_frames,
            "lengths": lengths,
            "files": [
                {
                    "path": str(file.path),
                    "layout": file.layout,
                    "passed_over": dict(file.passed_over),
                }
                for file in listing.files
            ],
            "features": features,
            "videos": listing.videos and str(listing.videos),
            "left_out": dict(listing.left_out),
        }

    def evaluate(self, model: ExportedModel, source: Source, settings: EvaluateSettings) -> Record:
        listing, own = (
            clip_splits.list_clips(source),
            self.settings_as_described(source, model.card),
        )
        if not listing.store:
            answering.require_backbone(model)
        listing = _with_features(listing, own)
        store = listing.store
        assert store is not None
        answering.require_same_recipe(model, store)
        clip_splits.warn_of_left_out_clips(listing)
        clips, training, origin, selected_on_test = _test_split(source, listing, own, model)
        answers = answering.caption_features(
            model,
            store,
            [(clip.name, functools.partial(clip_frames, store, clip)) for clip in clips],
        )
        test = evaluate_captions([one["caption"] for one in answers], [c.captions for c in clips])
        return {
            "examples": {"test": len(clips)},
            "origins": {"test": origin},
            "selected_on_test": selected_on_test,
            **_scores(test, clips, training),
        }

    def predict(self, model: ExportedModel, settings: PredictSettings) -> list[Record]:
        return answering.caption_path(model, Path(settings.input).expanduser())


def _with_features(listing: Listing, settings: DataSettings) -> Listing:
    return clip_splits.with_features(listing, functools.partial(cached_features, settings))


def _test_split(
    source: Source, listing: Listing, settings: DataSettings, model: ExportedModel
) -> tuple[Sequence[Clip], Sequence[Clip], str, bool]:
    """The clips to score, those that give the constant caption, their origin, and a caution."""
    try:
        data = clip_splits.load_captions(source, listing, settings)
    except UserError:  # It may have nothing to train on. A clip that is scored is checked then.
        data = None
    if data and data.fingerprint == model.card["data"]:
        return data.splits["test"], data.splits["train"], data.origins["test"], data.selects_on_test
    by_split = ([c for c in listing.clips if (c.split or "train") == s] for s in reversed(SPLITS))
    clips = next(filter(None, by_split))
    return clips, clips, clips[0].origin, False


def _scores(test: Evaluation, clips: Sequence[Clip], training: Sequence[Clip]) -> Record:
    constant = clip_splits.constant_caption(training)
    cider = cider_by_clip([constant] * len(clips), [clip.captions for clip in clips]).mean()
    return score_record("cider", test, constant, {"cider": float(cider)})
