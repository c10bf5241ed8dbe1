"""`casmas score`. It needs no TensorFlow."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from casmas_tf.data.split_files import read_task_file
from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT
from casmas_tf.kinds.captions.data.annotations import CaptionFile, read_captions
from casmas_tf.kinds.captions.data.clips import Clip, gather_clips
from casmas_tf.kinds.captions.data.folders import mapping_beside
from casmas_tf.kinds.captions.data.names import Names, read_mapping, some
from casmas_tf.kinds.captions.scoring import evaluate_captions
from casmas_tf.settings import ScoreSettings

_log = logging.getLogger(__name__)


def run_score(settings: ScoreSettings) -> dict[str, Any]:
    """Scores one caption for each clip against that clip's references.

    Returns:
        The scores `bleu4`, `rouge_l`, `cider` and `meteor`. `meteor` is None without Java.

    Raises:
        UserError: A file cannot be read, or a predicted clip has no references.
    """
    predictions, references = (
        Path(p).expanduser() for p in (settings.predictions, settings.references)
    )
    file = read_captions(references, read_task_file(references.parent, None), settings.encoding)
    clips = [clip for clip in gather_clips([(file, "")]) if clip.captions]
    mapping = mapping_beside(references.parent)
    captions = _captions(
        read_captions(predictions, encoding=settings.encoding),
        clips,
        read_mapping(mapping) if mapping else {},
    )
    if unanswered := [clip.name for clip in clips if clip.name not in captions]:
        _log.warning(
            "%s clips of %s have no prediction, and are not scored: %s.",
            *(f"{len(unanswered):,}", references, some(unanswered)),
        )
    scored = [clip for clip in clips if clip.name in captions]
    result = evaluate_captions([captions[c.name] for c in scored], [c.captions for c in scored])
    return {
        "format": FORMAT,
        "command": "score",
        "method": "coco_caption",
        **dict.fromkeys(("bleu4", "rouge_l", "cider", "meteor")),
        **result.scores,
        "intervals": result.intervals,
        "clips": len(scored),
        "without_prediction": unanswered,
    }


def _captions(
    file: CaptionFile, clips: Sequence[Clip], mapping: Mapping[str, str]
) -> dict[str, str]:
    """Reads the predicted captions, under the names that the references use for the clips."""
    names, captions, unknown = Names(clip.name for clip in clips), dict[str, str](), []
    path = file.path
    for prediction in file.captions:
        if not (name := names.find(prediction.clip, mapping.get(prediction.clip, ""))):
            unknown.append(prediction.clip)
        elif captions.get(name):
            raise UserError(
                f"--predictions: {path} has several captions for {name}, but must have one a clip. "
                "Are --predictions and --references swapped?"
            )
        else:
            captions[name] = prediction.text
    if unknown or not captions:
        raise UserError(
            f"--references has no caption for {len(unknown):,} clips of {path}: {some(unknown)}. "
            f"Its clips are {some([clip.name for clip in clips], 3) or 'none'}."
            if unknown
            else f"--predictions: {path} has no captions."
        )
    return captions
