import json

import pytest

from casmas_tf import InspectSettings, UserError, run_inspect
from casmas_tf.data.sources import Source
from casmas_tf.kinds.captions.data.annotations import Caption, read_captions
from casmas_tf.kinds.captions.data.splits import list_clips

SPLITS = {f"{number:03}.jpg": split for number, split in enumerate(["train"] * 4 + ["val"] * 2)}


def lines(form, head="", only=None):
    rows = (
        form.format(name=name, split=own) for name, own in SPLITS.items() if only in (None, own)
    )
    return "\n".join([*filter(None, [head]), *rows])


def coco(split):
    images = [{"id": 900 + n, "file_name": name} for n, name in enumerate(SPLITS)]
    images = [one for one in images if SPLITS[one["file_name"]] == split]
    annotations = [{"id": 1, "image_id": one["id"], "caption": "a dog"} for one in images]
    return json.dumps({"images": images, "annotations": annotations})


KARPATHY = [
    {"filename": name, "split": own.replace("train", "restval"), "sentences": [{"raw": "a dog"}]}
    for name, own in SPLITS.items()
]
LAYOUTS = {
    "flickr8k": {
        "Flickr8k_text/Flickr8k.token.txt": lines("{name}#0\ta dog"),
        "Flickr8k_text/Flickr8k.lemma.token.txt": lines("{name}#0\ta lemma"),
        "Flickr8k_text/Flickr_8k.trainImages.txt": lines("{name}", only="train"),
        "Flickr8k_text/Flickr_8k.devImages.txt": lines("{name}", only="val"),
    },
    "flickr30k": {
        "results.csv": lines(
            "{name}| 0| a dog| {split}", "image_name| comment_number| comment| split"
        )
    },
    "coco": {
        "annotations/captions_train2017.json": coco("train"),
        "annotations/captions_val2017.json": coco("val"),
        "annotations/instances_val2017.json": "{}",
    },
    "karpathy": {"dataset_coco.json": json.dumps({"images": KARPATHY, "dataset": "coco"})},
    "sheet": {"sheet.csv": lines("7,{name},a dog,{split}", "id,image,text,split")},
}


def write(folder, files):
    for name, content in {**files, **{f"shots/{name}": "" for name in SPLITS}}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content)
    return folder


def inspected(folder):
    (task,) = run_inspect(InspectSettings(tasks=folder))["tasks"].values()
    return task


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_photos_and_splits(tmp_path, layout):
    clips = list_clips(Source.parse(str(write(tmp_path, LAYOUTS[layout])))).clips
    assert {one.video: (one.split[:3], one.captions) for one in clips} == {
        name: (split[:3], ("a dog",)) for name, split in SPLITS.items()
    }


def test_pictures_beside_labelled_texts_do_not_make_a_captioning_task(tmp_path):
    rows = [f"{number % 6:03}.jpg,text {number},{'ab'[number % 2]}" for number in range(40)]
    write(tmp_path, {"sheet.csv": "\n".join(["image,text,label", *rows])})
    (tmp_path / "task.toml").write_text('text_column = "text"')
    assert inspected(tmp_path)["kind"] != "captions"
    (tmp_path / "task.toml").unlink()
    (tmp_path / "sheet.csv").write_text("\n".join(["image,text,photographer", *rows]))
    assert inspected(tmp_path)["kind"] == "captions"


def test_a_token_file_may_have_spaces_in_names_but_no_stray_line(tmp_path):
    (path := tmp_path / "photos.token.txt").write_text("my dog.jpg#0\ta dog\twith a ball\n")
    assert read_captions(path).captions == [Caption("my dog.jpg", "a dog\twith a ball")]
    path.write_text("a.jpg#0\ta dog\n\nwith a ball\n")
    with pytest.raises(UserError, match="line 3: expected a photo"):
        read_captions(path)
