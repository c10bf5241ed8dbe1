import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from casmas_tf import ScoreSettings, run_score
from casmas_tf.kinds.captions.model.fast_cider import FastCider
from casmas_tf.kinds.captions.scoring import cider_by_clip, evaluate_captions
from tests.clips import write_captions

IDS = {"a": 2, "b": 3, "c": 4, "unseen": 5}
CAPTION = st.lists(st.sampled_from(list(IDS)), max_size=7)
REFERENCES = st.lists(
    st.lists(st.sampled_from("abcxy"), min_size=1, max_size=9), min_size=1, max_size=4
)
TRUTHS = {"v1": ["a dog runs on the grass"], "v2": ["two men talk in a room"], "v3": ["a cat"]}
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")


@given(st.lists(st.tuples(CAPTION, REFERENCES), min_size=2, max_size=6))
def test_the_fast_cider_is_pycocoevalcaps_even_for_a_part_of_the_clips(clips):
    captions, references = zip(*clips, strict=True)
    expected = cider_by_clip(
        list(map(" ".join, captions)), [list(map(" ".join, own)) for own in references]
    )
    chosen = list(range(len(clips)))[:0:-1]
    words = [[IDS[word] for word in captions[n]] + [0] * (7 - len(captions[n])) for n in chosen]
    lengths = [len(captions[n]) for n in chosen]
    found = FastCider(references, IDS)(*map(tf.constant, (chosen, words, lengths)))
    np.testing.assert_allclose(100 * found, expected[chosen], atol=1e-2)


@pytest.mark.slow
def test_the_published_scores(real_data):
    found = run_score(
        ScoreSettings(
            predictions=real_data / "caption_scores/msvd_test_scn.json",
            references=real_data / "msvd/sents_test_lc_nopunc.txt",
        )
    )
    scores = [found[name] for name in ("bleu4", "rouge_l", "cider")]
    assert scores == pytest.approx([51.1, 70.6, 77.7], abs=0.1)
    assert found["meteor"] == (pytest.approx(33.5, abs=0.3) if shutil.which("java") else None)


@needs_java
def test_marks_and_line_breaks_derail_nothing():
    references = list(TRUTHS.values())
    odd = evaluate_captions(["A dog ||| runs.", "two\nmen\u2028talk\r", ""], references)
    assert odd.scores == evaluate_captions(["a dog runs", "two men talk", "?"], references).scores
    assert odd.scores["mean"] == pytest.approx(np.mean(list(odd.scores.values())[:4]))


@pytest.mark.parametrize("java", ["", "#!/bin/sh\nexit 1\n"], ids=["missing", "broken"])
def test_without_java_the_rest_works(tmp_path, java):
    if java:
        (tmp_path / "java").write_text(java)
        (tmp_path / "java").chmod(0o755)
    path = write_captions(tmp_path / "a.json", TRUTHS)
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "casmas_tf",
            "score",
            f"--predictions={path}",
            f"--references={path}",
            "--json",
        ],
        env={**os.environ, "PATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    result = json.loads(done.stdout)
    assert result["meteor"] is None and result["rouge_l"] == 100
    assert result["mean"] == pytest.approx((200 + result["cider"]) / 3)
    assert "Install Java" in done.stderr and "Traceback" not in done.stderr


def test_clips_that_do_not_match_are_named(tmp_path, casmas):
    def score(predictions, status=0):
        paths = [
            write_captions(tmp_path / f"{n}.json", c) for n, c in enumerate((predictions, TRUTHS))
        ]
        return casmas(
            "score",
            f"--predictions={paths[0]}",
            f"--references={paths[1]}",
            "--json",
            status=status,
        )

    found = json.loads(score({"v1.mp4": ["a dog"], "v2": [""]}))
    assert (found["clips"], found["without_prediction"]) == (2, ["v3"])
    assert "1 clips of" in (error := score({"v1": ["a"], "v9": ["b"]}, 2)) and "v9" in error
    assert "several captions for v1" in score({"v1": ["a", "b"]}, 2)


def test_meteor_runs_under_a_locale_with_a_decimal_comma(tmp_path):
    if not shutil.which("java"):
        pytest.skip("it needs Java")
    program = (
        "from casmas_tf.kinds.captions.meteor import meteor as m; print(m({0: ['a']}, {0: ['a']}))"
    )
    italian = os.environ | {"JAVA_TOOL_OPTIONS": "-Duser.language=it -Duser.country=IT"}
    assert subprocess.check_output([sys.executable, "-c", program], env=italian).strip() == b"1.0"
