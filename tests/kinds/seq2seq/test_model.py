import numpy as np
import pytest
import sacrebleu
import tensorflow as tf
from scipy import special

from casmas_tf import SearchSettings
from casmas_tf.cells.equations import LSTM
from casmas_tf.cells.space import member_at, picks_near
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import kind_named, load_data
from casmas_tf.kinds.seq2seq import confidence, parts, scoring, space
from casmas_tf.kinds.seq2seq.data import Pair
from casmas_tf.kinds.seq2seq.vocabulary import Vocabulary, describe_pairs
from casmas_tf.models.parts import EarlierTask
from casmas_tf.running.task_building import searchable_task
from casmas_tf.writing.marks import UNKNOWN
from tests.kinds.seq2seq.words import SMALL, sounds, words, write_words
from tests.samples import write_rows


def loaded(path, **flags):
    settings = SearchSettings(tasks=path, run_dir="-", **flags)
    return load_data(Source.parse(str(path)), settings), settings


@pytest.mark.parametrize(
    ("unit", "written"),
    [
        ("characters", lambda word: word.upper()),
        ("symbols", sounds),
        ("subwords", lambda word: f"They say (loudly) {word.upper()}, [and] {word}+."),
    ],
)
def test_a_target_with_unseen_symbols_of_its_source_is_spelled_back(tmp_path, unit, written):
    rows = [(word, written(word)) for word in words(400)]
    data, settings = loaded(write_rows(tmp_path / "a.tsv", rows, ("source", "target")))
    vocabulary = Vocabulary(describe_pairs(data, settings))
    assert data.units[1] == unit
    sources = vocabulary.read(tf.constant(["ab猫☃c猫", "ab"]))
    targets = [written("ab猫☃c猫"), written("ab猫")]
    ids, lengths = vocabulary.target_ids(tf.constant(targets), sources)
    symbols = vocabulary.spelled(ids, sources).numpy()[0, : lengths[0] - 1]
    assert vocabulary.gap.join(map(bytes.decode, symbols)).strip() == targets[0]
    assert (ids == UNKNOWN).numpy().any(axis=1).tolist() == [False, True]
    assert (b" say" in symbols) == (unit == "subwords")


def test_korean_is_read_by_its_letters_unless_it_is_written_too(tmp_path):
    rows = [(chr(0xAC00 + 37 * n), f"k {n}") for n in range(200)]
    for columns, is_spelled in {("source", "target"): True, ("target", "source"): False}.items():
        data, settings = loaded(write_rows(tmp_path / "a.tsv", rows, columns))
        assert describe_pairs(data, settings)["spells_hangul"] == is_spelled


def test_the_scores_are_sacrebleus_and_the_means_of_their_rows():
    targets = ["The cat sat on the mat.", "A dog barks at the moon tonight.", "caf\u00e9"] * 3
    answers = ["the cat sat on the mat.", "A dog barks at a moon tonight.", "cafe\u0301"] * 3
    found = scoring.evaluation_of([Pair("", one) for one in targets], answers, [0.5] * 9)
    answers[2::3] = targets[2::3]
    expected = {
        "exact_match": 100 / 3,
        "cer": 100 * 4 / 59,
        "bleu": sacrebleu.corpus_bleu(answers, [targets]).score,
        "bleu_lowercased": sacrebleu.corpus_bleu(answers, [targets], lowercase=True).score,
        "chrf": sacrebleu.corpus_chrf(answers, [targets]).score,
    }
    assert found.scores == pytest.approx(expected)
    for name, score in expected.items():
        assert np.mean(found.examples[name]) == pytest.approx(score)
        assert found.intervals[name][0] < score < found.intervals[name][1]


def test_calibration_corrects_a_model_that_is_too_sure():
    draw = np.random.default_rng(0)
    odds = draw.normal(3, 2, 4000)
    clues = np.column_stack([odds, 0 * odds, 0 * odds, 0 * odds + 1]).astype("f")
    is_right = draw.random(4000) < special.expit(odds / 2 - 1)
    second = ~is_right & (draw.random(4000) < 0.3)
    fitted = confidence.fitted(clues, np.column_stack([is_right, second]))
    assert fitted == pytest.approx([0.5, 0, 0, -1, 0.3], abs=0.1)
    found = confidence.confidences(tf.zeros([4000, 2]), clues, fitted).numpy().mean(axis=0)
    assert found == pytest.approx([is_right.mean(), second.mean()], abs=0.02)


def test_a_member_has_only_the_choices_of_its_architecture(tmp_path):
    data, settings = loaded(write_words(tmp_path / "a.tsv", 60), minutes=1, max_latency_ms=1)
    searched = kind_named("seq2seq").model_space([data], settings)
    for model in space.portfolio():
        member = member_at(searched, picks_near(searched, model["cell"], {"span": "strided"}))
        assert member["cell"] == model["cell"]
        is_transformer = member["cell"] in ("transformer", "parallel")
        assert member["choices"].get("span") == ("strided" if is_transformer else None)
        space.check_members([member])


@pytest.mark.parametrize("cell", [LSTM, "transformer"])
def test_a_later_task_starts_from_the_vector_of_each_symbol_that_it_shares(tmp_path, cell):
    member = {"cell": cell, "choices": SMALL, "weight": 1.0}
    first = searchable_task(*loaded(write_words(tmp_path / "a.tsv", 60)), SMALL).with_members(
        [member]
    )
    rows = [(sounds(word) + " Z", word) for word in words(60, 1)]
    later = searchable_task(
        *loaded(write_rows(tmp_path / "b.tsv", rows, ("source", "target"))), SMALL
    )
    weights = {name: one.numpy() for name, one in first.own_variables.items()}
    later, readers = parts.building_on(
        later, [EarlierTask("a", first.description, [member], weights)]
    )

    def vectors(task):
        tables = (one for name, one in task.members[0].variables.items() if "vectors" in name)
        rows = tf.concat(sorted(tables, key=lambda one: "source" in one.name), axis=0).numpy()
        return dict(zip(task.preprocessor.words, rows.tolist(), strict=False))

    later = later.with_members(readers, seed=1)
    before, after = vectors(first), vectors(later)
    assert list(before) != list(after)[: len(before)]
    assert [word for word in after if after[word] != before.get(word)] == ["Z"]
    kernel = next(name for name in weights if "query" in name)
    assert (later.own_variables[kernel].numpy() == weights[kernel]).all()
