import json

import pytest
from hypothesis import given, settings, strategies
from seqeval import metrics as seqeval

from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.kinds.registry import load_data
from casmas_tf.kinds.tagging.data.formats import Options, read_file
from casmas_tf.kinds.tagging.data.sentences import Sentence
from casmas_tf.kinds.tagging.scoring import evaluation_of
from casmas_tf.settings import DataSettings
from tests.kinds.tagging.trips import trips, write_columns

TOKENS = ("#", "Ann", "Lee", "Bo", "left", "Köln")
BIO = ("O", "B-PER", "I-PER", "B-PER", "O", "B-LOC")
SCHEMES = {
    "IOB1": ("O", "I-PER", "I-PER", "B-PER", "O", "I-LOC"),
    "BIO": BIO,
    "BIOES": ("O", "B-PER", "E-PER", "S-PER", "O", "S-LOC"),
    "BILOU": ("O", "B-PER", "L-PER", "U-PER", "O", "U-LOC"),
}
CONLLU = """# sent_id = 1
# text = can't go
1-2\tcan't\t_\t_\t_\t_\t_\t_\t_\t_
1\tca\tcan\tAUX\tMD\t_\t3\taux\t_\t_
2\tn't\tnot\tPART\tRB\t_\t3\tadvmod\t_\t_
2.1\tmust\t_\tAUX\tMD\t_\t_\t_\t_\t_
3\tgo on\tgo\tVERB\tVB\t_\t0\troot\t_\t_

"""


def load(path, **flags):
    return load_data(Source.parse(str(path)), DataSettings(**flags))


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def forms_of(tags):
    """The same two sentences in each format, by the file names of a split."""
    columns = "".join(f"{token} NN {tag}\n" for token, tag in zip(TOKENS, tags, strict=True))
    numbered = "".join(f"{n}\t{a}\t{b}\n" for n, a, b in zip("123456", TOKENS, tags, strict=True))
    row = json.dumps({"id": 1, "tokens": TOKENS, "ner_tags": tags})
    words, marks = f"{'  '.join(TOKENS)} \n" * 2, f"{' '.join(tags)}\n" * 2
    return {
        "conll": {"eng.SPLIT": f"-DOCSTART- -X- O\n\n{columns}\n\n{columns}"},
        "numbered": {"SPLIT.tsv": f"# a comment\n{numbered}\n{numbered}\n"},
        "lines": {"SPLIT.jsonl": f"{row}\n{row}\n"},
        "array": {"SPLIT.json": f"[{row},\n{row}]"},
        "folders": {"SPLIT/seq.in": words, "SPLIT/seq.out": marks},
        "parallel": {"SPLIT.words.txt": words, "SPLIT.tags.txt": marks},
    }


@pytest.mark.parametrize("form", forms_of(BIO))
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_format_and_scheme_is_recognised_and_read_as_bio(form, scheme, tmp_path):
    for split in ("train", "dev", "test"):
        files = forms_of(SCHEMES[scheme])[form]
        write_files(tmp_path, {name.replace("SPLIT", split): text for name, text in files.items()})
    data = load(tmp_path)
    assert data.kind == "tagging" and data.has_spans
    assert [one[:2] for own in data.splits.values() for one in own] == [(TOKENS, BIO)] * 6


@pytest.mark.parametrize(
    ("column", "tags"), [("", ("AUX", "PART", "VERB")), ("xpos", ("MD", "RB", "VB"))]
)
def test_conllu_gives_its_syntactic_words_and_the_chosen_tags(column, tags, tmp_path):
    path = write_files(tmp_path, {"a.conllu": CONLLU}) / "a.conllu"
    (sentence,) = read_file(path, "train", Options(column)).splits["train"]
    assert sentence[:2] == (("ca", "n't", "go on"), tags)
    assert sentence.multiwords == (("can't", ("ca", "n't")),)


def test_a_folder_with_a_label_for_each_text_stays_a_classification_task(tmp_path):
    words = "".join(f"play song {number}\n" for number in range(30))
    files = {"seq.in": words, "seq.out": "O O B-track\n" * 30, "label": "a\nb\n" * 15}
    write_files(tmp_path / "train", files)
    assert load(tmp_path).kind == "pairs"
    assert load(tmp_path, kind="tagging").tags == ["O", "B-track"]


def test_missing_splits_are_held_out_and_equal_sentences_stay_together(tmp_path):
    data = load(write_columns(tmp_path / "all.txt", trips(200, 0)))
    train, validation, test = ({one.tokens for one in own} for own in data.splits.values())
    assert list(data.sizes.values()) == [172, 13, 15]
    assert not (train & validation or train & test or validation & test)
    assert load(tmp_path / "all.txt", split_seed=1).splits["test"] != data.splits["test"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"train.words": "a b\nc d e\n", "train.tags": "O B-X\nO O\n"},
            "train.words and train.tags, line 2: there are 3 tokens but 2 tags",
        ),
        ({"train.words": "a b\nc d\n", "train.tags": "O B-X\n"}, "2 lines, but train.tags has 1"),
        (
            {"train.jsonl": '{"tokens": ["a"], "tags": ["O"]}\n{"tokens": ["a"], "tags": []}\n'},
            "train.jsonl, line 2: there are 1 tokens but 0 tags",
        ),
        (
            {"train.conll": "a O\nb B-X\n\nc O\nd\n"},
            "train.conll, line 5: expected a token and its",
        ),
        (
            {"train.conll": "a B-X\n\n" * 20 + "b PER\n"},
            "line 41: in this sentence, 'b' has the tag",
        ),
        ({"train.conll": "a\nb\n\nc\n\nd\n\ne\n"}, "tokens, but no column of tags"),
        ({"train.conll": "a O\nb B-X\n"}, "too few different sentences"),
        ({"train.conll": "\n"}, "has no sentences"),
    ],
)
def test_mistakes_are_named_with_their_file_and_line(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load(write_files(tmp_path, files), kind="tagging")


TAGS = strategies.sampled_from(["O", "O", *(f"{m}-{label}" for m in "BIES" for label in "XY")])


@settings(max_examples=100)
@given(
    strategies.lists(
        strategies.lists(strategies.tuples(TAGS, TAGS), min_size=1, max_size=8),
        min_size=1,
        max_size=5,
    )
)
def test_the_scores_agree_with_seqeval(sentences):
    true, found = ([[pair[side] for pair in one] for one in sentences] for side in (0, 1))
    scores = evaluation_of([Sentence(tags, tags, "") for tags in true], found, True).scores
    assert scores == pytest.approx(
        {
            "span_f1": 100 * seqeval.f1_score(true, found, zero_division=0),
            "span_precision": 100 * seqeval.precision_score(true, found, zero_division=0),
            "span_recall": 100 * seqeval.recall_score(true, found, zero_division=0),
            "accuracy": 100 * seqeval.accuracy_score(true, found),
        }
    )


def test_the_published_files_have_their_published_sizes(real_data):
    conll, partut = load(real_data / "conll2003", data_version=1), load(real_data / "ud_partut")
    assert list(load(real_data / "conll2003").sizes.values()) == [14041, 3053, 3314]  # No repeats.
    assert list(conll.sizes.values()) == [14041, 3250, 3453]
    assert sum(tag[0] == "B" for one in conll.splits["test"] for tag in one.tags) == 5648
    assert not partut.has_spans and len(partut.tags) == 17
    assert len(load(real_data / "snips", kind="tagging").tags) == 72


def test_colour_codes_in_an_ascii_file_are_read_as_they_are(tmp_path):
    text = CONLLU * 20 + CONLLU.replace("# text = can't go", "\x1b[32m# text = can't go\x1b[0m")
    with pytest.raises(UserError, match="line 162: expected a token"):
        load(write_files(tmp_path, {"a.conllu": text}) / "a.conllu")
