"""What `casmas inspect` finds in a captioning task."""

from collections.abc import Iterator, Mapping
from typing import Any

from casmas_tf.data.sources import Source
from casmas_tf.kinds.captions.data.clips import split_clips
from casmas_tf.kinds.captions.data.names import some
from casmas_tf.kinds.captions.data.splits import list_clips, load_captions
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.kinds.wording import length_row, length_summary, split_rows
from casmas_tf.settings import InspectSettings
from casmas_tf.terminal import table


def inspect_clips(source: Source, settings: InspectSettings) -> dict[str, Any]:
    """Returns the splits, lengths and files of a task. Videos are counted, but not decoded."""
    listing = list_clips(source, settings.encoding)
    splits, origins = split_clips(listing.clips, settings, str(source.path))
    words = [len(caption_words(text)) for clip in splits["train"] for text in clip.captions]
    lengths, features = {"words": length_summary(words, settings.max_words)}, None
    notes = list[str]()
    if store := listing.store:
        data = load_captions(source, listing, settings)
        notes = data.without_repeats(settings).split_notes
        lengths["frames"] = length_summary(data.frame_counts, store.grid**2 or settings.max_frames)
        features = {"path": store.place, "width": len(data.mean), "extraction": store.recipe}
    return {
        "examples": {split: len(clips) for split, clips in splits.items()},
        "captions": {s: sum(len(clip.captions) for clip in own) for s, own in splits.items()},
        "origins": origins,
        "notes": notes,
        "max_words": settings.max_words,
        "max_frames": settings.max_frames,
        "lengths": lengths,
        "files": [
            {"path": str(file.path), "layout": file.layout, "passed_over": dict(file.passed_over)}
            for file in listing.files
        ],
        "features": features,
        "videos": listing.videos and str(listing.videos),
        "left_out": dict(listing.left_out),
    }


def inspection_lines(task: Mapping[str, Any]) -> Iterator[str]:
    """Yields the result of `inspect_clips` as lines for a terminal."""
    for file in task["files"]:
        passed = "".join(f"; {count:,} rows {why}" for why, count in file["passed_over"].items())
        yield f"{file['path']}\n  captions, read as {file['layout']}{passed}"
    if features := task["features"]:
        recipe = features["extraction"]
        maker = ", ".join(recipe["backbones"]) if recipe else "elsewhere"
        origin = "" if task["synthetic"] else f", from {maker}"
        yield f"{features['path']}\n  features, {features['width']:,} wide{origin}"
    else:
        yield f"{task['videos']}\n  videos or photos, whose features a run extracts once"
    for reason, names in task["left_out"].items():
        yield f"  left out: {len(names):,} with {reason} ({some(names)})"
    yield ""
    yield from table(split_rows(task, clips=task["examples"], captions=task["captions"]))
    yield ""
    over = {
        "words": f"captions over {task['max_words']}",
        "frames": f"clips over {task['max_frames']}",
    }
    rows = [length_row(name, lengths, over[name]) for name, lengths in task["lengths"].items()]
    yield from table([["in train", "mean", "longest", "shortened"], *rows])
