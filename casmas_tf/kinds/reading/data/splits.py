"""Finds the files of a reading task, and makes its three splits."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from casmas_tf.data import downloads
from casmas_tf.data.columns import USUAL_LABELS
from casmas_tf.data.dataset import Dataset, PublishedSplits
from casmas_tf.data.holdout import by_key, by_rank, complete_splits
from casmas_tf.data.labels import MAX_CLASSES
from casmas_tf.data.parts import by_split, rows_of
from casmas_tf.data.sources import Source
from casmas_tf.data.split_files import find_files, split_named, unread_notes
from casmas_tf.data.text_files import first_lines
from casmas_tf.errors import UserError
from casmas_tf.files import json_digest
from casmas_tf.kinds.reading.data import formats
from casmas_tf.kinds.reading.data.questions import Flaws, Layout, Question, passage_key
from casmas_tf.settings import ColumnSettings, DataSettings, TaskSettings

COLUMN_FLAGS = ("first_column", "second_column", "label_column")


@dataclasses.dataclass(frozen=True)
class ReadingData(Dataset):
    """Questions about passages.

    Attributes:
        form: "spans" if the answers are parts of the passages, or "stories" if they come from a
            fixed list, such as "yes", "no" and "kitchen".
        columns: The names that the user gave for the context, the question and the answer.
        flaws: What was wrong with the offsets of each file.
    """

    kind = "reading"

    splits: Mapping[str, Sequence[Question]]
    form: str
    columns: Sequence[str]
    flaws: Mapping[str, Flaws]


@dataclasses.dataclass(frozen=True)
class Published(PublishedSplits):
    """The questions of each split that the files give answers for."""

    flaws: Mapping[str, Flaws]


def reading_files(source: Source) -> dict[str, list[Path]]:
    """A split joins all of bAbI's tasks, and all the sets in a folder such as train/."""
    if source.path is None:
        raise UserError(f"{source.generator} has no questions about passages.")
    if source.entry:
        downloads.fetch(source.entry)

    def belong_together(files: Sequence[Path]) -> bool:
        are_babi = all(formats.BABI_NAME.match(file.name) for file in files)
        return are_babi or all(split_named(file.parent.name) for file in files)

    return find_files(source.path, joined=belong_together)


def given_columns(source: Source, settings: ColumnSettings) -> list[str]:
    return [source.setting(flag, settings) for flag in COLUMN_FLAGS]


def has_questions(source: Source, settings: TaskSettings) -> bool:
    """A sheet must have spans as its answers and no label, or else it has labelled texts."""
    path = next(iter(reading_files(source).values()))[0]
    if formats.is_babi(path):
        return True
    try:
        table = formats.read_flat(path, settings.encoding)
    except UserError:  # Plain text may merely mention a story and a question.
        return any(b'"qas"' in line for line in first_lines(path))
    if not formats.has_texts(table) or any(map(table.all_named, USUAL_LABELS)):
        return False
    if any(map(table.all_named, ("answers", "entities"))):
        return True
    layout = Layout.find(dataclasses.replace(table, rows=table.rows[:500]), [""] * 3)
    return _are_spans(list(layout.labelled(Flaws())))


def read_published(
    source: Source, given: Sequence[str], settings: DataSettings, familiar: Sequence[str] = ()
) -> Published:
    files = reading_files(source)
    notes = [] if source.entry else unread_notes(source.path, itertools.chain(*files.values()))
    splits, names, flaws = dict[str, list[Question]](), dict[str, list[str]](), dict[str, Flaws]()
    for published, paths in files.items():
        for path in paths:
            whole = formats.read_flat(path, settings.encoding, [*given, *familiar])
            whole = rows_of(source.part, whole, required=False)
            tables = by_split(whole, published) if len(files) == 1 else {published: whole}
            for split, table in tables.items():
                layout = Layout.find(table, given, familiar)
                questions = list(layout.labelled(flaws.setdefault(str(path), Flaws())))
                if len(paths) > 1 and "-of-" not in path.name:
                    name = path.name.partition(".")[0]
                    questions = [one._replace(task=one.task or name) for one in questions]
                if questions:
                    names.setdefault(split, []).append(path.name)
                    splits.setdefault(split, []).extend(questions)
                elif table.rows:
                    notes.append(
                        f"The {len(table.rows):,} {split} questions of {path.name} have no "
                        "answers, so they are not used."
                    )
    if not splits:
        raise UserError(
            f"{source.path} has no questions with answers. A sheet needs the columns 'context', "
            "'question' and 'answer', or their names as --first_column, --second_column and "
            "--label_column."
        )
    origins = {
        s: f"{first} and others" if others else first for s, (first, *others) in names.items()
    }
    hashes = {s: fingerprint_of(splits[s], settings.data_version) for s in sorted(splits)}
    return Published(splits, origins, json_digest(hashes), notes, flaws)


def split_published(
    source: Source, read: Published, given: Sequence[str], settings: DataSettings
) -> ReadingData:
    splits: dict[str, Sequence[Question]] = dict(read.splits)
    if "train" not in splits:
        raise UserError(f"{source.path} has no training file with answers, such as train.json.")
    is_babi = formats.is_babi(reading_files(source)["train"][0])
    form = "spans" if _are_spans(splits["train"]) and not is_babi else "stories"

    def learnable(questions: Sequence[Question]) -> list[Question]:
        return [one for one in questions if one.can_be_learned or form != "spans"]

    def assign(questions: Sequence[Question], missing: Sequence[str]) -> list[str]:
        groups = [one.group for one in questions]
        if settings.data_version == 1:
            return by_rank(groups, missing, settings)
        return by_key(list(map(passage_key, groups)), missing, settings)

    if settings.data_version == 1:
        splits["train"] = learnable(splits["train"])
    splits, origins = complete_splits(splits, read.origins, settings, assign)
    count, splits["train"], notes = len(splits["train"]), learnable(splits["train"]), [*read.notes]
    if count := count - len(splits["train"]):
        notes.append(
            f"{count:,} training questions are left out, because their answers are no spans of "
            "their passages. Such questions do count in the validation and test scores."
        )
    flaws = read.flaws if form == "spans" else {}
    data = ReadingData(
        source, splits, origins, read.fingerprint, form, given, flaws, reading_notes=notes
    )
    _require_learnable(data)
    return data


def fingerprint_of(questions: Iterable[Question], data_version: int = 1) -> str:
    """Version 1 hashes a passage again for each of its questions, and version 2 only once."""
    digest = hashlib.sha256()
    for context, group in itertools.groupby(questions, lambda one: one.context):
        start = f"[{json.dumps(context)}, ".encode()
        start = start if data_version == 1 else hashlib.sha256(start).digest()
        for one in group:
            digest.update(start)
            digest.update(json.dumps(one[1:5])[1:].encode())
    return digest.hexdigest()


def _are_spans(questions: Sequence[Question]) -> bool:
    answered = [one for one in questions if one.answers]
    return 2 * sum(bool(one.spans) for one in answered) > len(answered)


def _require_learnable(data: ReadingData) -> None:
    name, train = data.source.name, data.splits["train"]
    if not all(data.splits.values()):
        raise UserError(f"{name} has too few different passages to hold some out.")
    if data.form == "spans":
        if not any(one.can_be_learned for one in data.splits["validation"]):
            raise UserError(f"No answer of {data.origins['validation']} occurs in its passage.")
        return
    answers = {one.answers[:1] for one in train}
    if not 1 < len(answers) <= min(MAX_CLASSES, max(len(train) // 2, 2)):
        raise UserError(
            f"Most answers of {name} do not occur in their passages, so they would have to come "
            f"from a short list. But its {len(train):,} training questions have {len(answers):,} "
            "different answers. Copy each answer from its passage."
        )
