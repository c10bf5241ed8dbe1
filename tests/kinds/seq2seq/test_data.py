import pytest

from casmas_tf import InspectSettings, SearchSettings, TrainSettings, UserError
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import kind_of, load_data
from casmas_tf.kinds.seq2seq.data import Pair
from casmas_tf.kinds.seq2seq.lessons import MASK, masked_pairs, training_pairs
from casmas_tf.kinds.seq2seq.units import are_sentences, unit_of
from casmas_tf.planning.resolve import resolve
from tests.kinds.seq2seq.words import sounds, words, write_words
from tests.samples import write_records, write_rows

PAIRS = [(word, sounds(word)) for word in words(40)]
SENTENCES = [f"the {word} walks slowly, and never {word}s" for word in words(40)]


def load(path, **flags):
    return load_data(Source.parse(str(path)), InspectSettings(tasks=path, **flags))


def kind(path, **flags):
    return kind_of(Source.parse(str(path)), InspectSettings(tasks=path, **flags)).name


def all_pairs(data):
    return sorted(pair[:2] for split in data.splits.values() for pair in split)


def write_parallel(folder, names, stems=("train",)):
    for stem in stems:
        for name, lines in zip(names, zip(*PAIRS, strict=True), strict=True):
            (folder / f"{stem}.{name}").write_text("\n".join(lines) + "\n")
    return folder


@pytest.mark.parametrize(
    "header", [("source", "target"), ("word", "sounds"), ("text", "target"), ("Input", "Output")]
)
@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl"])
def test_a_sheet_of_free_text_is_read_as_pairs(tmp_path, header, suffix):
    path = tmp_path / f"words.{suffix}"
    if suffix == "jsonl":
        write_records(path, [dict(zip(header, pair, strict=True)) for pair in PAIRS])
    else:
        gap = "," if suffix == "csv" else "\t"
        path.write_text("".join(gap.join(row) + "\n" for row in [header, *PAIRS]))
    data = load(path)
    assert (data.columns, all_pairs(data)) == (header, sorted(PAIRS))


@pytest.mark.parametrize("first", ["", "a\ta\n", "go\tg o\nword\tw o r d\n"])
def test_tab_separated_pairs_lose_no_row_to_a_header(tmp_path, first):
    path = write_words(tmp_path / "words.tsv", 40)
    path.write_text(first + path.read_text())
    assert len(all_pairs(load(path))) == 40 + first.count("\n")


def test_columns_can_be_joined_and_reversed(tmp_path):
    (path := tmp_path / "forms.tsv").write_text("".join(f"{w}\t{w}ed\tV;PST\n" for w in words(40)))
    data = load(path, kind="seq2seq", text_column="1+3", label_column="2")
    assert all_pairs(data) == sorted((f"{w} V;PST", f"{w}ed") for w in words(40))
    with pytest.raises(UserError, match="which columns hold the source and the target"):
        load(path, kind="seq2seq")


@pytest.mark.parametrize(
    ("stem", "names"),
    [
        ("train", "de en"),
        ("train.fr-en", "fr en"),
        ("train", "source output"),
        ("train", "de.txt en.txt"),
    ],
)
def test_parallel_files_tell_their_direction(tmp_path, stem, names):
    assert all_pairs(load(write_parallel(tmp_path, names.split(), [stem]))) == sorted(PAIRS)


def test_parallel_files_can_be_reversed_and_must_be_equally_long(tmp_path):
    write_parallel(tmp_path, ["de", "en"])
    assert "give --text_column=en" in load(tmp_path).split_notes[0]
    assert all_pairs(load(tmp_path, text_column="en")) == sorted(pair[::-1] for pair in PAIRS)
    assert kind(tmp_path / "train.en") != "seq2seq"
    (tmp_path / "train.fr").write_text("un\ndeux\n")
    with pytest.raises(UserError, match=r"end in de, en, fr\. Name two"):
        load(tmp_path)
    with pytest.raises(UserError, match=r"train\.de has 40, train\.fr has 2"):
        load(tmp_path, text_column="de", label_column="fr")


def test_classes_stay_classes_and_thousands_of_texts_do_not(tmp_path):
    few = write_rows(
        tmp_path / "few.tsv", zip(SENTENCES, words(40), strict=True), ("text", "label")
    )
    scores = write_rows(
        tmp_path / "s.tsv", zip(SENTENCES, map(str, range(40)), strict=True), ("text", "target")
    )
    assert kind(few) == kind(scores) == "pairs"
    many = [(word, sounds(word)) for word in words(1500)]
    assert kind(write_rows(tmp_path / "many.tsv", many, ("text", "label"))) == "seq2seq"
    repeated = [(f"{word} {copy}", label) for word, label in many for copy in range(3)]
    with pytest.raises(UserError, match="give --kind=seq2seq"):
        load(write_rows(tmp_path / "repeated.tsv", repeated, ("text", "label")))


def test_a_long_source_is_refused_and_an_empty_one_is_counted(tmp_path):
    path = write_rows(tmp_path / "a.tsv", [*PAIRS, ("lone", "")], ("source", "target"))
    assert "left out 1 without a source or a target (line 42)" in load(path).split_notes[0]
    write_rows(path, [*PAIRS, ("a" * 1001, "A")], ("source", "target"))
    with pytest.raises(UserError, match="line 42: the source has 1,001 characters, and the limit"):
        load(path)


def test_the_targets_of_one_source_are_held_out_together(tmp_path):
    rows = [*PAIRS, *((source, f"{target} S") for source, target in PAIRS)]
    splits = load(write_rows(tmp_path / "a.tsv", rows, ("source", "target"))).splits
    assert sum(len({pair.source for pair in pairs}) for pairs in splits.values()) == len(PAIRS)


@pytest.mark.parametrize(
    ("texts", "unit", "sentences"),
    [
        (words(40), "characters", False),
        ([sounds(word) for word in words(40)], "symbols", False),
        ([f"{word} V;PST" for word in words(40)], "characters", False),
        (SENTENCES, "subwords", True),
        (["jump twice and walk left"] * 9, "symbols", True),
        (["今天的天气非常好我们去公园散步"], "characters", True),
    ],
)
def test_the_units_and_the_metric_suit_the_texts(texts, unit, sentences):
    assert (unit_of(texts), are_sentences(texts)) == (unit, sentences)


def test_drills_put_the_same_unseen_symbols_on_both_sides(tmp_path):
    data = load(write_words(tmp_path / "words.tsv", 100))
    drills = set(training_pairs(data)) - set(data.splits["train"])
    assert len(drills) > 30
    for pair in drills:
        source, target = ([letter for letter in side if not letter.isascii()] for side in pair[:2])
        assert source == target != []


def test_unlabelled_texts_are_masked_unless_the_task_holds_them_out(tmp_path):
    path, pile = write_words(tmp_path / "words.tsv", 100), tmp_path / "pile.txt"
    pile.write_text(f"{load(path).splits['test'][0].source}\nxyzw\n")
    flags = {"tasks": path, "run_dir": "-", "unlabelled_texts": pile}
    plan = resolve(SearchSettings(**flags, max_weights=10**6))
    data = plan.teachers.teach(plan.datasets[0], None, None)
    assert data.unlabelled == ["xyzw"] and "unlabelled_texts" in plan.inputs
    spans = {
        Pair(f"{MASK * 2}zw", "x y"),
        Pair(f"x{MASK * 2}w", "y z"),
        Pair(f"xy{MASK * 2}", "z w"),
    }
    assert set(masked_pairs(data)) == spans
    with pytest.raises(UserError, match="--unlabelled_texts has no effect"):
        resolve(TrainSettings(**flags, cell="lstm"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"cell": "linear"}, "cannot write a text"),
        ({"cell": "lstm", "embeddings": "glove.txt"}, "Name a T5"),
    ],
)
def test_members_that_cannot_write_are_refused(tmp_path, flags, message):
    with pytest.raises(UserError, match=message):
        resolve(TrainSettings(tasks=write_words(tmp_path / "w.tsv", 40), run_dir="-", **flags))
