"""The probes, on models whose faults are known."""

import random

import pytest

from casmas_tf.kinds.text.analysis.cues import find_cues
from casmas_tf.kinds.text.analysis.probes import Probes
from casmas_tf.kinds.text.analysis.twins import find_twins
from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.rewording import negated
from tests.kinds.text.analysis.chases import write_chases
from tests.samples import load


def probes(tmp_path, entails):
    def ask(examples):
        labels = ["entailment" if entails(*texts) else "contradiction" for texts in examples]
        return [{"label": label, "probabilities": {}} for label in labels]

    return Probes(load(write_chases(tmp_path, planted=False)), ask)


def reasons(first, second):
    return (first.split()[-1] in second.split()) != ("not" in second.split())


def test_a_model_that_reasons_passes(tmp_path):
    own = probes(tmp_path, reasons)
    assert own.filler("well")["percent"] == own.negation()["percent"] == 0
    assert own.twins()["percent"] == 100 and own.word_order(0)["score"] < 75


def test_one_that_counts_words_flips_under_filler(tmp_path):
    filler = probes(tmp_path, lambda first, second: len(second.split()) > 6).filler("well")
    assert filler["alarm"] and 60 < filler["percent"] < 90


def test_one_that_is_blind_to_not_fails_negation(tmp_path):
    negation = probes(tmp_path, lambda first, second: first.split()[-1] in second).negation()
    assert negation["alarm"] and negation["percent"] == 100


def test_one_answer_for_all_is_right_on_half_of_the_twins_and_never_on_both(tmp_path):
    schemas = [
        Example(f"Cup {n} is in the box. It is small.", f"The {thing} is small.", label, n)
        for n in range(20)
        for thing, label in (("cup", "1"), ("box", "0"))
    ]
    twins = probes(tmp_path, lambda first, second: True).twins(schemas)
    assert (twins["of"], twins["percent"], twins["each_right"]) == (20, 0, 50)
    assert twins["alarm"] and twins["same_answer"] == 100
    assert probes(tmp_path, lambda first, second: "cup" in second).twins(schemas)["percent"] == 100


def test_most_of_wnli_is_twins(real_data):
    pairs = [pair for split in load(real_data / "glue/WNLI").splits.values() for pair in split]
    twins = find_twins(pairs)
    assert 2 * len(twins) > len(pairs) / 2
    assert len({place for both in twins for place in both}) == 2 * len(twins)


@pytest.mark.parametrize("seed", range(5))
def test_chance_makes_no_cues_among_thousands_of_rare_words(seed):
    generator = random.Random(seed)
    examples = [[[str(generator.randrange(3000)) for _ in range(8)]] for _ in range(3000)]
    labels = generator.choices("abc", [8, 1, 1], k=len(examples))
    assert find_cues(examples, labels) == []
    for example, label in zip(examples[:300], labels, strict=False):
        example[0] += ["planted"] * (label == "b")
    assert [(cue.word, cue.label) for cue in find_cues(examples, labels)] == [("planted", "b")]


@pytest.mark.parametrize(
    ("text", "opposite"),
    [
        ("Dogs are running", "Dogs are not running"),
        ("He is n't here", "He is here"),
        ("This island lies north", None),
        ("There is no dog", None),
        ("He can't swim", None),
    ],
)
def test_negating(text, opposite):
    assert negated(text) == opposite
