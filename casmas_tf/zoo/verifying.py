"""Whether a version is whole, and still answers as it did."""

from casmas_tf.errors import UserError
from casmas_tf.zoo.cards import changed_files
from casmas_tf.zoo.entries import Entry
from casmas_tf.zoo.records import SPEC_ONLY


def problems_of(entry: Entry) -> list[str]:
    """Returns a sentence for each problem. A model is loaded only if its checksums match."""
    try:
        return changed_files(entry) or _changed_answers(entry)
    except UserError as error:
        return [str(error)]


def _changed_answers(entry: Entry) -> list[str]:
    if entry.card["kind"] == SPEC_ONLY:
        return []
    from casmas_tf.zoo import loading, pinning

    signatures = loading.load_model(entry.path).signatures
    return [
        f"{name} no longer gives the pinned {output}, although the files are whole."
        for name, pinned in entry.card["pinned"].items()
        for output in pinning.differing_outputs(
            pinning.answer(signatures[name], pinned["inputs"]), pinned["outputs"]
        )
    ]
