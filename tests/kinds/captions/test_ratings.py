import csv
import json

import pytest

from casmas_tf.files import write_json
from casmas_tf.zoo.entries import Zoo

CLIPS = [f"-clip{number}" for number in range(30)]


@pytest.fixture
def runs(tmp_path):
    """Two runs that agree on the first ten clips."""
    for name in ("good", "poor"):
        captions = ["=the same"] * 10 + [f"a {name} caption"] * 20
        test = {"clip": CLIPS, "caption": captions, "cider": [50.0] * 30}
        write_json(tmp_path / name / "run.json", {})
        examples = {"fingerprints": {"test": ""}, "validation": {}, "test": test}
        write_json(tmp_path / name / "a.json", examples)
        task = Zoo().get("msrvtt-captioner").card["scores"] | {"synthetic": False, "history": []}
        training = {"cell": "lstm", "validation": {}, "best_epoch": 1, "skipped_steps": 0}
        seeds = [{**training, "seed": 0, "test": {}, "examples": "a.json"}]
        tasks = {"clips": {**task, **training, "trainings": {"cell": seeds}}}
        result = {"command": "train", "method": "given_cell", "tasks": tasks}
        write_json(tmp_path / name / "result.json", result)
    return ["compare", tmp_path / "good", tmp_path / "poor"]


@pytest.fixture
def sheet(runs, casmas, tmp_path):
    assert "50 captions of 30 clips" in casmas(*runs, f"--sheet={tmp_path}/sheet.csv")
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def rated(path, rows, ratings):
    lines = [f"{row['item']};{ratings[row['caption'].split()[1]]}" for row in reversed(rows)]
    path.write_text("\n".join(["Item;Rating", *lines]))
    return path


def test_the_sheet_is_blind_shuffled_and_free_of_formulas(sheet):
    assert list(sheet[0]) == ["item", "clip", "caption", "rating"]
    assert not any(field.startswith(("-", "=")) for row in sheet for field in row.values())
    lasts = {row["clip"].lstrip("'"): row["caption"] for row in sheet}
    assert list(lasts) != CLIPS and sorted(lasts) == sorted(CLIPS)
    assert 3 <= list(lasts.values()).count("a good caption") <= 17


def test_returned_ratings_are_averaged_and_tested(runs, sheet, casmas, tmp_path):
    one = rated(tmp_path / "one.csv", sheet, {"good": 5, "poor": 1, "same": 3})
    two = rated(tmp_path / "two.csv", sheet, {"good": "4,0", "poor": 2, "same": ""})
    result = json.loads(casmas(*runs, f"--ratings={one},{two}", "--json"))
    good, poor = result["tasks"]["clips"]["comparison"]
    assert (good["score"], poor["score"], poor["lead"]["value"]) == pytest.approx((4, 2, 2))
    assert "significantly better" in casmas(*runs, f"--ratings={one}")


def test_mistakes_are_named_and_no_rating_is_lost(runs, sheet, casmas, tmp_path):
    path = tmp_path / "sheet.csv"
    assert "no clip has a rating" in casmas(*runs, f"--ratings={path}", status=2)
    content = rated(path, sheet, {"good": 6, "poor": 1, "same": 3}).read_text()
    assert "from 1 to 5, but is '6'" in casmas(*runs, f"--ratings={path}", status=2)
    assert "may hold ratings" in casmas(*runs, f"--sheet={path}", status=2)
    assert path.read_text() == content
    path.write_text("item,rating\nitem-0,3\n")
    assert "line 2: 'item-0' is not a caption" in casmas(*runs, f"--ratings={path}", status=2)
