"""`casmas suggest`."""

import collections
import contextlib
import logging
import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from casmas_tf.data.learned import are_learned
from casmas_tf.data.piles import Pile, PileRow
from casmas_tf.data.sources import Source
from casmas_tf.data.suggestions import RANDOM
from casmas_tf.data.tables.writing import check_output, write_sheet
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.files import FORMAT
from casmas_tf.kinds.abilities import Suggests
from casmas_tf.kinds.registry import kind_called, reload_data, require
from casmas_tf.onednn import turn_off_onednn
from casmas_tf.planning.learned_rows import knowing_its_rows
from casmas_tf.planning.model_lookup import find_model, stored_task
from casmas_tf.settings import SuggestSettings
from casmas_tf.suggesting.picking import pick
from casmas_tf.suggesting.sheets import has_label, is_untouched, require_labels, sheet_of
from casmas_tf.suggesting.vectors import encoder_for, vectors_of

_MOST_COMPARED, _MOST_LABELLED = 100_000, 3000

_log = logging.getLogger(__name__)


def run_suggest(settings: SuggestSettings) -> dict[str, Any]:
    """Writes a sheet of the rows that are most worth labelling.

    Returns:
        The `output`, with the numbers of its new `rows`, of the `random` ones among them and of the
        rows that it has `copied` from `labelled`. `pile` counts the input's `rows`, and those that
        were skipped as `labelled`, `repeated` or `empty`.

    Raises:
        UserError: The input cannot be read or has nothing to label, or the output holds labels.
    """
    turn_off_onednn()
    model = find_model(settings) if settings.model else None
    name = model.card["kind"] if model else kind_called(settings.kind or "text").name
    if settings.kind and kind_called(settings.kind).name != name:
        raise UserError(f"--kind={settings.kind} is not the kind of {settings.model}.")
    kind = require(name, Suggests, "suggest")
    if (suffix := os.path.splitext(settings.output)[1].lower()) not in kind.sheet_suffixes:
        raise UserError(f"--output must end in one of {', '.join(kind.sheet_suffixes)}.")

    pile, *earlier = _read_piles(kind, settings, model)
    known = _known_to(model, [row.content for row in pile.rows]) if model else set()
    labelled = {
        row.content: row.text
        for sheet in (pile, *earlier)
        for row in sheet.rows
        if row.content and (has_label(row) or row.content in known)
    }
    rows, counts, skipped = _unlabelled(pile, labelled)
    if len(rows) > _MOST_COMPARED:
        _log.info("Of %s texts, a random %s are compared.", f"{len(rows):,}", f"{_MOST_COMPARED:,}")
        sample = np.random.default_rng(settings.seed).permutation(len(rows))[:_MOST_COMPARED]
        rows = [rows[place] for place in sample.tolist()]
        counts = counts[sample] * counts.sum() / counts[sample].sum()
    encoder = encoder_for(settings.embeddings, [row.text for row in rows])
    guesses = kind.guesses(model, rows) if model else None
    near = [*labelled.values()][:: 1 + len(labelled) // _MOST_LABELLED]
    picks = pick(
        counts,
        settings.rows,
        lambda places: vectors_of([rows[place].text for place in places], encoder),
        doubts=np.array(guesses.doubts) if guesses and guesses.doubts else None,
        labelled=vectors_of(near, encoder) if near else None,
        random_share=settings.random_share,
        seed=settings.seed,
    )
    picked = [(rows[one.place], one, guesses.values[one.place] if guesses else ()) for one in picks]
    sheet = kind.sheet_to_label(sheet_of(pile, picked, earlier), suffix)
    return {
        "format": FORMAT,
        "command": "suggest",
        "kind": name,
        "output": str(write_sheet(settings.output, sheet)),
        "rows": len(picks),
        "random": sum(one.reason == RANDOM for one in picks),
        "copied": sheet.size - len(picks),
        "pile": {"rows": len(pile.rows), **skipped},
    }


def _read_piles(
    kind: Suggests, settings: SuggestSettings, model: ExportedModel | None
) -> list[Pile]:
    """Reads `--input` and then each of `--labelled`, and checks that `--output` loses nothing."""
    piles = list[Pile]()
    for flag, paths in {"--input": [settings.input], "--labelled": settings.labelled}.items():
        for source in (Source.parse(path, flag) for path in paths):
            if source.synthetic or source.part:
                raise UserError(f"{flag} must be a whole file.")
            piles.append(kind.read_pile(source, settings, model))
    for sheet in piles[1:]:
        require_labels(sheet, piles[0])
    output = check_output(settings.output, [path for pile in piles for path in pile.paths])
    if output.exists() and not is_untouched(output):
        raise UserError(
            f"--output: {output} exists, and may hold your labels. Name a new file. To go on "
            "from that sheet, give it as --labelled."
        )
    return piles


def _unlabelled(
    pile: Pile, labelled: Collection[str]
) -> tuple[Sequence[PileRow], np.ndarray, dict[str, int]]:
    """Returns a row for each text that is left, how often each occurs, and what was skipped."""
    counts = collections.Counter(row.content for row in pile.rows)
    empty = counts.pop("", 0)
    firsts = {row.content: row for row in reversed(pile.rows)}
    left = [content for content in counts if content not in labelled]
    if not left:
        raise UserError(
            f"{pile.paths[0]} has no text that lacks a label. Of its {len(pile.rows):,} rows, "
            f"{empty:,} are empty, and the others are labelled or known to the model."
        )
    sizes = np.array([counts[content] for content in left])
    skipped = {"labelled": counts.total() - sizes.sum(), "repeated": sizes.sum() - len(left)}
    skipped = {reason: int(count) for reason, count in {**skipped, "empty": empty}.items()}
    return [firsts[content] for content in left], sizes, skipped


def _known_to(model: ExportedModel, contents: Sequence[str]) -> set[str]:
    """A run has hashes of the rows that it learned. Its test rows are known only from its data."""
    learned = are_learned(contents, knowing_its_rows(model).learned)
    known = {content for content, is_learned in zip(contents, learned, strict=True) if is_learned}
    if stored := stored_task(model):
        with contextlib.suppress(UserError):
            data = reload_data(Source.parse(stored.source), stored.description)
            known |= {data.content_of(one) for split in data.splits.values() for one in split}
    return known
