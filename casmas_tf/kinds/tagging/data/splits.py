"""Finds the files of a tagging task, and makes its three splits."""

import collections
import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from casmas_tf.data.dataset import Dataset, PublishedSplits
from casmas_tf.data.holdout import by_key, by_rank, complete_splits
from casmas_tf.data.sources import Source
from casmas_tf.data.split_files import SPLITS, find_files, listed, splits_in_name, unread_notes
from casmas_tf.data.tables import SUFFIXES, Table
from casmas_tf.data.text_files import plain_name
from casmas_tf.errors import UserError
from casmas_tf.files import json_digest
from casmas_tf.kinds.records import TeacherRecord
from casmas_tf.kinds.tagging.data import conll, formats, sheets
from casmas_tf.kinds.tagging.data.schemes import OUTSIDE, as_bio, fits_a_scheme
from casmas_tf.kinds.tagging.data.sentences import Sentence
from casmas_tf.settings import DataSettings, TaskSettings

_OF_CONLL_2003 = {"testa": "validation", "testb": "test"}
_STRAY_SHARE = 0.02

_composed = functools.partial(unicodedata.normalize, "NFC")


@dataclasses.dataclass(frozen=True)
class TaggingData(Dataset):
    """Tagged sentences.

    Attributes:
        has_spans: Whether the tags mark spans. They have then been rewritten as BIO.
        options: Those that read the files again in the same way.
        teacher: What the result says of a teacher, whose sentences then end the training split.
    """

    kind = "tagging"

    splits: Mapping[str, Sequence[Sentence]]
    has_spans: bool
    options: formats.Options
    teacher: TeacherRecord | None = None

    @functools.cached_property
    def tags(self) -> list[str]:
        """The tags of the training split, the most frequent first."""
        counts = collections.Counter(tag for one in self.splits["train"] for tag in one.tags)
        return sorted(counts, key=lambda tag: (-counts[tag], tag))

    def learned_examples(self) -> Iterator[Sentence]:
        """A teacher's sentences are left out, since their true tags are still unknown."""
        name = self.teacher["name"] if self.teacher else None
        return (sentence for sentence in super().learned_examples() if sentence.place != name)


def tagging_files(source: Source) -> dict[str, list[Path]]:
    if source.path is None or source.entry or source.part:
        raise UserError(f"A tagging task is a whole file or folder, and {source.name} is not.")
    return find_files(source.path, data_in=_data_in, splits_of=_splits_of)


def options_of(source: Source, settings: TaskSettings) -> formats.Options:
    tags, text = (source.setting(name, settings) for name in ("label_column", "text_column"))
    version = getattr(settings, "data_version", DataSettings.data_version)
    return formats.Options(tags, text, settings.encoding, version)


def read_files(source: Source, options: formats.Options) -> tuple[PublishedSplits, formats.Options]:
    """Returns the sentences with their tags as written, and the options that were settled on."""
    if source.given:
        return _read_given(source.given.tables), options
    files = tagging_files(source)
    splits, origins = collections.defaultdict[str, list[Sentence]](list), dict[str, str]()
    notes = unread_notes(source.path, itertools.chain(*files.values()), _data_in, formats.tag_file)
    for published, paths in files.items():
        for path in paths:
            file = formats.read_file(path, published, options, is_alone=len(files) == 1)
            options, notes = options._replace(tag_column=file.tag_column), notes + file.notes
            for split, sentences in file.splits.items():
                splits[split] += sentences
                origins.setdefault(split, _name_in(source, path))
    if not splits:
        raise UserError(f"{source.path} has no sentences with tags.")
    return _published({s: splits[s] for s in SPLITS if s in splits}, origins, notes), options


def load_tagging(source: Source, settings: DataSettings) -> TaggingData:
    read, options = read_files(source, options_of(source, settings))
    is_current = settings.data_version > 1
    if "train" not in read.splits:
        raise UserError(f"{source.path} has no training file, such as train.conll.")
    tags = collections.Counter(
        tag for own in read.splits.values() for one in own for tag in one.tags
    )
    has_spans = _have_prefixes(tags) or (is_current and tags.most_common(1)[0][0] == OUTSIDE)
    if source.given:  # A program gets its own tags back, so only BIO can be learned as spans.
        has_spans = _are_bio([*itertools.chain(*read.splits.values())], tags)
    splits = {split: with_bio(own) if has_spans else own for split, own in read.splits.items()}
    if is_current:
        splits = {split: in_nfc(own) for split, own in splits.items()}

    def assign(sentences: Sequence[Sentence], missing: Sequence[str]) -> list[str]:
        if is_current:
            needed = [one.tags for one in sentences] if source.given else []
            keys, reasons = [one.content for one in sentences], [s.suggested_as for s in sentences]
            return by_key(keys, missing, settings, needed, reasons=reasons)
        return by_rank([one.tokens for one in sentences], missing, settings)

    complete, origins = complete_splits(
        splits, read.origins, settings, assign, needs_test=not source.given
    )
    fingerprint = source.fingerprint(read.fingerprint)
    data = TaggingData(
        source, complete, origins, fingerprint, has_spans, options, reading_notes=read.notes
    )
    _require_learnable(data)
    return data


def with_bio(sentences: Sequence[Sentence]) -> list[Sentence]:
    """Rewrites tags of any span scheme as BIO. Without prefixes, a run of one tag is a span."""
    counts = collections.Counter(tag for one in sentences for tag in one.tags)
    if OUTSIDE in counts and not _have_prefixes(counts):
        return [one._replace(tags=as_bio(list(map(_prefixed, one.tags)))) for one in sentences]
    for sentence in sentences:
        for token, tag in zip(sentence.tokens, sentence.tags, strict=True):
            if not fits_a_scheme(tag):
                raise UserError(
                    f"{sentence.place}: in this sentence, {token!r} has the tag {tag!r}. The "
                    "other tags mark spans, so each must be O, or begin with B-, I-, E- or S-."
                )
    return [one._replace(tags=as_bio(one.tags)) for one in sentences]


def in_nfc(sentences: Iterable[Sentence]) -> list[Sentence]:
    """Gives canonically equal tokens, and canonically equal tags, one spelling."""
    return [
        one._replace(tokens=tuple(map(_composed, one.tokens)), tags=tuple(map(_composed, one.tags)))
        for one in sentences
    ]


def fingerprint_of(sentences: Iterable[Sentence]) -> str:
    return json_digest([one[:2] for one in sentences])


def _published(
    splits: Mapping[str, Sequence[Sentence]], origins: Mapping[str, str], notes: Sequence[str]
) -> PublishedSplits:
    hashes = {split: fingerprint_of(sentences) for split, sentences in splits.items()}
    return PublishedSplits(splits, origins, json_digest(hashes), notes)


def _read_given(tables: Mapping[str, Table]) -> PublishedSplits:
    splits = {}
    for split, table in tables.items():
        splits[split] = [one for one in sheets.read_sheet(table, "", needs_tags=True) if one.tokens]
        if not splits[split]:
            raise UserError(f"Every sentence of {table.path} is empty.")
    if len(splits["train"]) < 2:
        raise UserError("There is only one sentence to learn from. A tagger needs at least two.")
    return _published(splits, {split: table.path.name for split, table in tables.items()}, [])


def _are_bio(sentences: Sequence[Sentence], tags: Collection[str]) -> bool:
    """A few spans may begin with a stray I tag, if the task has the B tag that mends them."""
    pairs = [pair for one in sentences for pair in zip(one.tags, as_bio(one.tags), strict=True)]
    mended = [(old, new) for old, new in pairs if old != new]
    are_strays = all(old.startswith("I-") and new in tags for old, new in mended)
    return are_strays and len(mended) <= _STRAY_SHARE * sum(new != OUTSIDE for _, new in pairs)


def _have_prefixes(counts: Mapping[str, int]) -> bool:
    """A few tags that fit no scheme are mistakes, and `with_bio` reports them."""
    marked = {tag: count for tag, count in counts.items() if tag != OUTSIDE}
    return sum(n for tag, n in marked.items() if fits_a_scheme(tag)) > 0.9 * sum(marked.values())


def _prefixed(tag: str) -> str:
    return tag if tag == OUTSIDE or (len(tag) > 1 and fits_a_scheme(tag)) else f"I-{tag}"


def _require_learnable(data: TaggingData) -> None:
    if not all(data.splits.values()):
        raise UserError(
            f"{data.source.name} has too few different sentences to hold some out. Sentences are "
            "separated by empty lines."
        )
    if len(data.tags) < 2:
        raise UserError(
            f"Every training token of {data.source.name} has the tag {data.tags[0]!r}. Choose "
            "another column with --label_column."
        )


def _data_in(folder: Path) -> list[Path]:
    files = [file for file in listed(folder) if file.is_file()]
    if tags := {file: own for file in files if (own := formats.tag_file(file))}:
        return list(tags)
    known = [
        f for f in files if plain_name(f).suffix.lower() in (*conll.COLUMN_SUFFIXES, *SUFFIXES)
    ]
    # A file with any other suffix, such as eng.train, serves for a split that has no known one.
    taken = {split for file in known for split in _splits_of(file)}
    return [
        file
        for file in files
        if file in known or ({*_splits_of(file)} - taken and _may_have_columns(file))
    ]


def _may_have_columns(file: Path) -> bool:
    return not _splits_of(plain_name(file).with_suffix("")) or conll.has_columns(file)


def _splits_of(file: Path) -> list[str]:
    named = [split for word, split in _OF_CONLL_2003.items() if word in file.name.lower()]
    return named or splits_in_name(file)


def _name_in(source: Source, path: Path) -> str:
    assert source.path
    return path.relative_to(source.path).as_posix() if source.path in path.parents else path.name
