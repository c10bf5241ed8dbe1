import json
import random
import zipfile

import pytest
import tensorflow as tf
from PIL import Image

from casmas_tf import (
    ContinualSettings,
    EvaluateSettings,
    PredictSettings,
    SearchSettings,
    TrainSettings,
    UserError,
    load,
    run_continual,
    run_evaluate,
    run_predict,
    run_search,
    run_train,
)
from casmas_tf.planning.resolve import resolve
from tests.clips import write_backbone
from tests.native import assert_servable
from tests.samples import write_rows

COLOURS = ["red", "blue", "yellow"]
HEADER = ("question", "answer", "image")


def write_pictures(folder, count=90):
    """Each picture has one colour, and a pixel of its own. Returns the rows."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    draw, rows = random.Random(0), []
    for number in range(count):
        picture = Image.new("RGB", (16, 16), colour := COLOURS[number % 3])
        picture.putpixel((0, 0), (number, 0, 0))
        picture.save(folder / f"images/{number}.png")
        rows.append(("what colour is it", colour, str(number)))
        for other in COLOURS:
            word = draw.choice(["", "not "])
            answer = "yes" if (other == colour) != bool(word) else "no"
            rows.append((f"is it {word}{other}", answer, str(number)))
    return rows


def loaded(path, **flags):
    return resolve(SearchSettings(tasks=path, run_dir="-", **flags)).datasets[0]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    write_rows(folder / "asked.tsv", write_pictures(folder), HEADER)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASMAS_CACHE", str(folder / "cache"))
        yield folder


@pytest.fixture(scope="module")
def searched(home):
    flags = {"backbones": write_backbone(home / "backbone", grid=2), "baselines": "linear"}
    flags |= {"trials": 1, "units": 16, "dropout": 0.0, "learning_rate": 0.02, "batch_size": 16}
    return run_search(SearchSettings(tasks=home / "asked.tsv", run_dir=home / "run", **flags))


def test_the_model_sees_what_the_question_alone_cannot_tell(searched):
    own, linear = (row["score"] for row in searched["tasks"]["asked"]["comparison"])
    assert own > 95 and linear < 75


def test_the_export_the_commands_and_load_take_pictures(searched, home):
    assert_servable(export := home / "run/export/asked/1")
    files = [(home / f"images/{number}.png").read_bytes() for number in (0, 1, 0)]
    answer = tf.saved_model.load(str(export)).signatures["serving_default"]
    texts = ["what colour is it", "what colour is it", "is it not red"]
    assert answer(text=texts, image=files)["label"].numpy().tolist() == [b"red", b"blue", b"no"]

    new = write_rows(home / "new.tsv", [("what colour is it", "red", "images/2.png")], HEADER)
    assert run_predict(PredictSettings(model=home / "run", input=new))[0]["label"] == "yellow"
    row = {"question": texts[0], "image": str(home / "images/1.png")}
    assert load(home / "run").predict([row]).tolist() == ["blue"]
    scores = run_evaluate(EvaluateSettings(model=home / "run", tasks=home / "asked.tsv"))
    assert scores["tasks"]["asked"]["test"] == searched["tasks"]["asked"]["test"]
    run_evaluate(EvaluateSettings(model=home / "run", tasks=new, output=home / "wrong.csv"))
    assert "what colour is it,images/2.png,red,yellow" in (home / "wrong.csv").read_text()


def test_what_cannot_see_a_picture_is_refused(searched, home, casmas):
    given = {"tasks": home / "asked.tsv", "run_dir": home / "other"}
    with pytest.raises(UserError, match="--add_to cannot learn from pictures"):
        run_continual(ContinualSettings(**given, from_run=home / "run", add_to="asked"))
    with pytest.raises(UserError, match="Only the networks of a model search can see pictures"):
        run_train(TrainSettings(**given, cell="gru", backbones=str(home / "backbone")))
    error = casmas("predict", f"--model={home}/run", "--text=is it red", status=2)
    assert "no column 'image'" in error


def test_the_rows_of_a_picture_stay_in_one_split(home):
    data = loaded(home / "asked.tsv")
    pictures = [{row.fields[-1].name for row in rows} for rows in data.splits.values()]
    assert all(pictures) and sum(map(len, pictures)) == 90


def test_easy_vqas_files_are_read_as_a_sheet_of_the_same_rows_is(home, tmp_path):
    rows = [[*row[:2], int(row[2])] for row in write_pictures(home)]
    (tmp_path / "train_questions.json").write_text(json.dumps(rows))
    with zipfile.ZipFile(tmp_path / "train_images.zip", "w") as archive:
        for file in (home / "images").iterdir():
            archive.write(file, file.name)
    data = loaded(tmp_path)
    assert data.fingerprint == loaded(home / "asked.tsv").fingerprint and not data.reading_notes


def test_a_missing_or_damaged_picture_is_named_with_its_row(tmp_path):
    sheet = write_rows(tmp_path / "a.tsv", write_pictures(tmp_path, 9), ("text", "label", "file"))
    plain = [(f"a {number}", "xy"[number % 2], "0") for number in range(30)]
    assert not loaded(write_rows(tmp_path / "b.tsv", plain, ("text", "label", "image"))).pictures
    (picture := tmp_path / "images/1.png").write_bytes(picture.read_bytes()[:60])
    with pytest.raises(
        UserError, match=r"a\.tsv, line 6: the picture '1' cannot be read: it is cut"
    ):
        loaded(sheet, image_column="file")
    picture.unlink()
    with pytest.raises(UserError, match=r"a\.tsv, line 6: there is no picture '1' in "):
        loaded(sheet, image_column="file")
