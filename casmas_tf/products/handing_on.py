"""Checks what a model holds of its training rows, before it is published, converted or shared."""

from collections.abc import Mapping
from typing import Any

from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.registry import kind_named
from casmas_tf.zoo.entries import RECIPE


def check_export(model: ExportedModel, *, keep_rare_words: bool) -> None:
    """A trained cell has no words, and a zoo entry has been handed on already."""
    if not model.is_cell and not (model.path / RECIPE).exists():
        for description in model.card.get("tasks", {"": model.card}).values():
            check_description(description, keep_rare_words=keep_rare_words)


def check_description(description: Mapping[str, Any], *, keep_rare_words: bool) -> None:
    """Refuses a model that holds rows or words of single rows, unless the user has chosen that.

    Args:
        keep_rare_words: The flag of the command that hands the model on.
    """
    if keep_rare_words:
        return
    if kind_named(description["kind"]).holds_training_rows(description):
        reason = "holds training rows, as casmas 0.2.0 stored them"
    elif description["rare_words"] and not description["rare_words_wanted"]:
        reason = (
            "may hold words of single training rows, such as names, because casmas 0.2.0 or "
            "earlier trained it, or it continues a run that kept them"
        )
    else:
        return
    raise UserError(
        f"The model of {description['task']} {reason}. Anyone who gets the model can read them. "
        "Train it again from scratch, or give --keep_rare_words to hand it on as it is."
    )
