import collections
import itertools
import re

import pytest

from casmas_tf.kinds.text.data.examples import fingerprint
from casmas_tf.kinds.text.data.synthetic import generate_logic

FILES = generate_logic()


def bags(pair):
    return tuple(tuple(sorted(text.split())) for text in (pair.first, pair.second))


@pytest.mark.parametrize("split", FILES)
def test_no_bag_of_words_can_get_more_than_half_right(split):
    labels = collections.defaultdict(collections.Counter)
    for pair in FILES[split].pairs:
        labels[bags(pair)][pair.label] += 1
    assert sum(max(counts.values()) for counts in labels.values()) <= len(FILES[split].pairs) / 2


def test_splits_share_no_bag_of_words():
    for one, other in itertools.combinations(FILES.values(), 2):
        assert not set(map(bags, one.pairs)) & set(map(bags, other.pairs))


def holds(sentence, people):
    """Reads the English itself. None where a phrase has no member."""
    parts = re.fullmatch(r"(not every|every|some|no) (.+) is (not )?a (.+)", sentence)
    subject, predicate = ({p for p in people if set(parts[i].split()) <= p} for i in (2, 4))
    if not subject or not predicate:
        return None
    fitting = subject - predicate if parts[3] else subject & predicate
    whole, some = fitting == subject, bool(fitting)
    return {"every": whole, "not every": not whole, "some": some, "no": not some}[parts[1]]


def test_labels_follow_from_the_sentences():
    grammar = {"not", "every", "some", "no", "is", "a"}
    for pair in FILES["test"].pairs[:150]:
        words = set(f"{pair.first} {pair.second}".split()) - grammar
        kinds = [frozenset(k) for size in (1, 2, 3) for k in itertools.combinations(words, size)]
        worlds = (w for size in range(1, 5) for w in itertools.combinations(kinds, size))
        outcomes = {holds(pair.second, world) for world in worlds if holds(pair.first, world)}
        expected = {"entailment": {True}, "contradiction": {False}, "neutral": {True, False}}
        assert outcomes - {None} == expected[pair.label], pair


def test_the_task_never_changes():
    """A run on it would otherwise refuse to resume after an upgrade."""
    assert fingerprint(FILES).startswith("64ff12182ef6e402")
