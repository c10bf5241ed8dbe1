import random

import pytest

from casmas_tf.data.sources import Source
from casmas_tf.kinds.language.corpus import load_corpus
from casmas_tf.settings import DataSettings


def splits_of(tmp_path, text, **flags):
    (path := tmp_path / "text.txt").write_text(text)
    return load_corpus(Source.parse(str(path)), DataSettings(**flags)).splits


def places_of(tmp_path, text, **flags):
    splits = splits_of(tmp_path, text, **flags)
    return {line: split for split, lines in splits.items() for line in lines if line}


@pytest.mark.parametrize(("size", "separator"), [(1, "\n"), (4, "\n\n"), (31, "\n\n")])
def test_inserting_and_reordering_text_moves_no_line(tmp_path, size, separator):
    parts = ["\n".join(f"part {n} line {at}" for at in range(size)) for n in range(300)]
    before = places_of(tmp_path, separator.join(parts[:200]))
    assert 0.7 < list(before.values()).count("train") / len(before) < 0.9
    assert places_of(tmp_path, separator.join(parts[:200]), split_seed=1) != before
    random.Random(0).shuffle(parts)
    assert before.items() <= places_of(tmp_path, separator.join(parts)).items()


def test_a_paragraph_is_held_out_whole_and_in_order(tmp_path):
    paragraphs = [f"ROMEO:\nverse {n}\nrhyme {n}" for n in range(100)]
    splits = splits_of(tmp_path, "\n\n".join(paragraphs))
    found = ["\n".join(lines).strip().split("\n\n") for lines in splits.values()]
    assert sorted(one for own in found for one in own) == sorted(paragraphs)
    assert all(own == sorted(own, key=paragraphs.index) for own in found)


def test_a_text_of_a_few_repeated_lines_has_each_of_them_in_every_split(tmp_path):
    splits = splits_of(tmp_path, "yes\nno\n" * 100)
    assert all(set(lines) == {"yes", "no"} for lines in splits.values())


def test_version_1_holds_out_the_end(tmp_path):
    lines = [f"line {n}" for n in range(20)]
    splits = splits_of(tmp_path, "\n".join(lines), data_version=1)
    assert splits == {"train": lines[:16], "validation": lines[16:18], "test": lines[18:]}
