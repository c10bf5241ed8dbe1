import json

import pytest

from casmas_tf import UserError
from casmas_tf.kinds.captions.data.annotations import read_captions
from casmas_tf.kinds.captions.data.clips import gather_clips
from casmas_tf.kinds.captions.data.moments import Moment, agreed_moment
from casmas_tf.kinds.captions.data.words import caption_words

ROWS = [("v1", "A dog runs, fast."), ("v1", "a dog"), ("v2", "Café owls hoot")]
EXPECTED = {"v1": ("A dog runs, fast.", "a dog"), "v2": ("Café owls hoot",)}


def read(tmp_path, name, content, mapping=None):
    path = tmp_path / name
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return gather_clips([(read_captions(path), "")], mapping)


def records(clip="video_id"):
    return [{"id": n, clip: name, "caption": text} for n, (name, text) in enumerate(ROWS)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", {"videos": [{"video_id": "v1", "id": 7}], "sentences": records()}),
        ("a.json", {"images": [{"id": "v1"}, {"id": "v2"}], "annotations": records("image_id")}),
        ("a.json", records("image_id")),
        ("a.json", EXPECTED),
        (
            "a.jsonl",
            "".join(json.dumps({"video": k, "captions": v}) + "\n" for k, v in EXPECTED.items()),
        ),
        ("a.txt", "".join(f"{clip}\t{text}\r\n" for clip, text in ROWS)),
        ("a.txt", "# A comment\n\n" + "".join(f"{clip} {text}\n" for clip, text in ROWS)),
        ("a.csv", "Clips of 2024\nClip ID;Caption\n" + "".join(f"{c};{t}\n" for c, t in ROWS)),
        ("a.csv", 'file,caption1,Caption 2\nv1,"A dog runs, fast.",a dog\nv2,Café owls hoot,\n'),
    ],
)
def test_every_layout_gives_the_same_clips(tmp_path, name, content):
    assert {clip.name: clip.captions for clip in read(tmp_path, name, content)} == EXPECTED


def test_msr_vtt_gives_the_splits_and_the_clips_without_captions(tmp_path):
    videos = [
        {"video_id": f"v{number}", "split": split}
        for number, split in enumerate(["train", "validate", "test"], start=1)
    ]
    clips = read(tmp_path, "a.json", {"videos": videos, "sentences": records()})
    assert [(clip.split, len(clip.captions)) for clip in clips] == [
        *(("train", 2), ("validation", 1), ("test", 0))
    ]


def test_msvds_corpus_is_read_in_english_and_split_by_its_mapping(tmp_path):
    content = (
        "VideoID,Start,End,WorkerID,Source,AnnotationTime,Language,Description\r\r\n"
        '-ab,5,15,1,clean,9,English,"A man, talking"\r\r\n'
        "-ab,5,15,2,clean,9,German,Ein Mann\r\r\n"
        "cd,1.0,4.0,2,unverified,9,English,A cat\r\r\n"
    )
    clips = read(tmp_path, "a.csv", content, {"-ab_5_15": "vid1200", "cd_1_4": "vid1201"})
    assert [(clip.name, clip.captions, clip.split) for clip in clips] == [
        ("-ab_5_15", ("A man, talking",), "train"),
        ("cd_1_4", ("A cat",), "validation"),
    ]
    assert read_captions(tmp_path / "a.csv").passed_over == {"not in English": 1}


def test_didemos_descriptions_of_one_moment_are_one_clip(tmp_path):
    times = [[[1, 1], [0, 0], [1, 1]], [[1, 1], [1, 1], [4, 4]], [[2, 3], [2, 3], [1, 1]]]
    content = [
        {"video": "a.mov", "description": f"text {n}", "times": own, "num_segments": 5}
        for n, own in enumerate(times)
    ]
    assert [(c.name, c.video, c.captions) for c in read(tmp_path, "a.json", content)] == [
        ("a.mov@5-10s", "a.mov", ("text 0", "text 1")),
        ("a.mov@10-20s", "a.mov", ("text 2",)),
    ]


@pytest.mark.parametrize(
    ("moment", "count", "times", "expected"),
    [
        (Moment(1, 1), 5, [0, 4.9, 5, 9.9, 10], slice(2, 4)),
        (Moment(5, 5), 3, [0, 10, 20], slice(2, 3)),
        (Moment(1, 2, 5), 10, None, slice(2, 6)),
        (Moment(4, 4, 5), 6, None, slice(4, 5)),
    ],
)
def test_a_moments_frames(moment, count, times, expected):
    assert moment.frames(count, times) == expected


def test_without_a_majority_the_most_overlapping_moment_wins():
    assert agreed_moment([[5, 5], [0, 0], [0, 2], [1, 2]]) == Moment(0, 2)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "take,caption\n1,a\n", "which column holds the clip"),
        ("a.csv", "clip,words\n1,a\n", "which column holds the caption"),
        ("a.csv", "clip,caption\n1,a\n,b\n", "line 3 names no clip"),
        ("a.csv", "clip,caption,split\n1,a,later\n", "line 2: the split must be"),
        ("a.csv", "clip,caption,split\n1,a,train\n1,b,test\n", "1 is in both the train"),
        ("a.json", [{"video": "a", "description": "b", "times": [[2, 1]]}], 'item 1: "times"'),
        ("a.json", {"annotations": ["a"]}, "must be a list of objects"),
        ("a.json", '{"annotations": [', "not valid JSON"),
    ],
)
def test_a_mistake_is_named(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('He cannot say "it\u2019s 1,000"...', "he can not say it 's 1,000"),
        ("the dogs' toys,balls ||| a\u2028b", "the dogs toys balls a b"),
        ("猫が寝る हिन्दी", "猫 が 寝 る हिन्दी"),
    ],
)
def test_words(text, expected):
    assert " ".join(caption_words(text)) == expected


@pytest.mark.parametrize(
    "content",
    [
        """clip,captions\nv1,"['a dog', ""it's big""]"\n""",
        """clip,captions\nv1,"['a dog'\n ""it's big""]"\n""",
        """clip,captions\nv1,"[""a dog"", ""it's big""]"\n""",
        """{"v1": {"duration": 3, "timestamps": [], "sentences": ["a dog", " it's big"]}}""",
        """[{"videoID": "v1", "enCap": ["a dog", "it's big"], "chCap": ["狗"]}]""",
        """{"video_id": "v1", "golden_caption": ["a dog", "it's big"]}""",
    ],
    ids=["Python", "NumPy", "JSON", "ActivityNet", "VATEX", "Youku-mPLUG"],
)
def test_a_list_of_captions_is_several_captions(tmp_path, content):
    (tmp_path / "a.csv").write_text(content)
    found = read_captions(tmp_path / "a.csv").captions
    assert [(one.clip, one.text) for one in found] == [("v1", "a dog"), ("v1", "it's big")]


def test_a_broken_list_and_an_endless_caption_are_refused(tmp_path):
    (path := tmp_path / "a.txt").write_text("clip\tcaption\nv1\t['a dog, 'big']\n")
    with pytest.raises(UserError, match=r"line 2.*looks like a list of captions"):
        read_captions(path)
    path.write_text("v1 a dog\nv2 " + "dog " * 300_000)
    with pytest.raises(UserError, match="the limit is 1,000,000"):
        read_captions(path)


def test_score_follows_its_own_advice_about_columns(tmp_path, casmas, monkeypatch):
    monkeypatch.setattr("casmas_tf.kinds.captions.scoring.meteor", lambda *_: None)
    (tmp_path / "truth.csv").write_text("clip,said\nv1,a big dog runs\n")
    (tmp_path / "ours.csv").write_text("clip,caption\nv1,a big dog runs\n")
    score = ["score", f"--references={tmp_path}/truth.csv", f"--predictions={tmp_path}/ours.csv"]
    assert 'caption_column = "NAME" in a task.toml' in casmas(*score, status=2)
    (tmp_path / "task.toml").write_text('caption_column = "said"')
    assert "rouge_l   100.0" in casmas(*score)
