import collections

import h5py
import numpy as np
import pytest

from casmas_tf import InspectSettings, UserError, run_inspect
from casmas_tf.data.sources import Source
from casmas_tf.kinds.captions.data.splits import clip_frames
from casmas_tf.kinds.registry import kind_of, load_data
from casmas_tf.settings import DataSettings
from tests.clips import feature_task, write_captions, write_features
from tests.samples import write_task

FEATURES = {f"c{n}": np.arange(3.0 * (n + 1)).reshape(-1, 3) for n in range(8)}
CAPTIONS = {name: ["a clip"] for name in FEATURES}


def load(path, **changes):
    return load_data(Source.parse(str(path)), InspectSettings(tasks=path, **changes))


def inspected(path):
    (task,) = run_inspect(InspectSettings(tasks=path))["tasks"].values()
    return task


def as_hdf5(path, key="{}"):
    with h5py.File(path, "w") as file:
        for name, values in FEATURES.items():
            file[key.format(name)] = values


def as_own_npz(folder):
    for name, values in FEATURES.items():
        np.savez(folder / f"{name}.mp4.npz", features=values)


@pytest.mark.parametrize(
    "write",
    [
        lambda f: write_features(f / "feats", {k: v.astype(">f2") for k, v in FEATURES.items()}),
        lambda f: write_features(f, {k: v[:, None] for k, v in FEATURES.items()}),
        lambda f: np.savez_compressed(f / "all.npz", **FEATURES),
        lambda f: as_hdf5(f / "all.h5"),
        lambda f: as_hdf5(f / "all.hdf5", "{}/c3d_features"),
        as_own_npz,
    ],
)
def test_features_in_any_form_are_the_same_task(tmp_path, write):
    write_features(tmp_path / "plain/features", FEATURES)
    write_captions(tmp_path / "plain/a.json", CAPTIONS)
    write_captions(tmp_path / "other/a.json", CAPTIONS)
    write(tmp_path / "other")
    data = load(tmp_path / "other")
    assert data.fingerprint == load(tmp_path / "plain").fingerprint
    for clip in data.splits["train"]:
        np.testing.assert_array_equal(clip_frames(data.store, clip), FEATURES[clip.name])
    frames = np.concatenate([FEATURES[clip.name] for clip in data.splits["train"]])
    np.testing.assert_allclose([*data.mean, data.scale], [*frames.mean(0), frames.std(0)[0]])


def test_ids_match_with_or_without_extension_and_the_rest_is_named(tmp_path):
    write_features(tmp_path / "features", FEATURES)
    (tmp_path / "features/._c0.npy").write_bytes(b"left by macOS")
    captions = {f"videos/{name}.MP4": ["a clip"] for name in list(FEATURES)[:6]}
    write_captions(tmp_path / "a.json", {**captions, "c0": ["again"], "c6": ["..."], "x": ["a"]})
    task = inspected(tmp_path)
    assert task["left_out"] == {"no features": ["x"], "no caption": ["c6", "c7"]}
    assert (sum(task["examples"].values()), sum(task["captions"].values())) == (6, 7)


def test_splits_are_by_clip_and_follow_their_own_seed(tmp_path):
    def names(**changes):
        splits = load(feature_task(tmp_path), **changes).splits
        return [{clip.name for clip in clips} for clips in splits.values()]

    assert list(map(len, names())) == [32, 4, 4] and len(set.union(*names())) == 40
    assert names() == names() != names(split_seed=1)


def test_a_videos_moments_stay_in_one_split_and_get_their_own_frames(tmp_path):
    rows = ",".join(
        f'{{"video": "c{n}.mov", "description": "a", "times": [[{at}, {at}]]}}'
        for n in range(8)
        for at in (0, 4)
    )
    (tmp_path / "val_data.json").write_text(f"[{rows}]")
    write_features(
        tmp_path / "features", dict.fromkeys(FEATURES, np.arange(12.0)[:, None] + [0, 0])
    )
    data = load(tmp_path)
    for clips in data.splits.values():
        assert set(collections.Counter(clip.video for clip in clips).values()) == {2}
    frames = [clip_frames(data.store, clip)[:, 0].tolist() for clip in data.splits["test"][:2]]
    assert frames == [[0, 1], [8, 9]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((2, 4)), "features of c3 in .* are 4 wide, but those of 7 other clips are 3 wide"),
        (np.array([[0, 0, 0], [0, np.nan, 0]]), "clip c3 in .* NaN or an infinity, in frame 1"),
        (np.full((2, 3), 1e300), "clip c3 in .* NaN or an infinity"),
        (np.ones((0, 3)), r"clip c3 in .* \[frames, width\], but have \[0, 3\]"),
        (np.ones((2, 2, 3)), r"clip c3 in .* but have \[2, 2, 3\]"),
        (np.array([["a"]]), "clip c3 in .* must be numbers"),
        (np.array([{}]), "clip c3 in .* cannot be read"),
    ],
)
def test_bad_features_name_their_clip(tmp_path, values, message):
    write_features(tmp_path / "features", {**FEATURES, "c3": values})
    write_captions(tmp_path / "a.json", CAPTIONS)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_what_a_task_lacks_is_named(tmp_path):
    write_captions(tmp_path / "captions.json", CAPTIONS)
    with pytest.raises(UserError, match="no features and no videos"):
        load(tmp_path)
    write_features(tmp_path / "features", {"other": FEATURES["c1"]})
    with pytest.raises(
        UserError, match=r"captions are for c0, c1, c2 and 5 more, and .* has other"
    ):
        load(tmp_path)
    write_features(tmp_path / "features", {"c1": FEATURES["c1"]})
    with pytest.raises(UserError, match="too few clips"):
        load(tmp_path / "captions.json")
    (tmp_path / "task.toml").write_text('features = "gone"')
    with pytest.raises(UserError, match=r"features names .*gone, which does not exist"):
        load(tmp_path)


@pytest.mark.parametrize("name", ["corpus", "story.txt"])
def test_plain_text_stays_plain_text_beside_a_folder_of_clips(name, tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/a.mp4").touch()
    (tmp_path / name).write_text("".join(f"the old dog barks {n} times\n" for n in range(40)))
    assert kind_of(Source.parse(str(tmp_path / name)), DataSettings()).name == "language"


def test_pairs_stay_pairs_beside_a_stray_array(tmp_path):
    np.save(write_task(tmp_path) / "vectors.npy", np.ones(3))
    assert inspected(tmp_path)["kind"] == "pairs"


def test_no_bag_of_frames_solves_the_synthetic_task():
    data = load("synthetic/shapes")
    twins = collections.defaultdict(list)
    for split, clips in data.splits.items():
        for clip in clips:
            bag = frozenset(frame.tobytes() for frame in clip_frames(data.store, clip))
            twins[bag].append((split, clip.captions[0]))
    assert all(a[0] == b[0] and a[1] != b[1] for a, b in twins.values())


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("msrvtt", [702, 99, 199]), ("msrvtt_talk", [215, 35, 71]), ("msvd", [18, 2, 10])],
)
def test_published_data(real_data, name, sizes):
    assert list(inspected(real_data / name)["examples"].values()) == sizes
