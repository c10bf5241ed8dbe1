"""The forms in which public data sets come, and files that are named or encoded unusually."""

import json
import subprocess
import sys

import numpy as np
import openpyxl
import pytest

from casmas_tf import UserError
from casmas_tf.data.tables import workbooks
from tests.samples import load

ROWS = [(f"the soup was {how}, day {n}", str(n % 2)) for n in range(30) for how in [n % 2 * "not "]]


def lines(form):
    return "".join(form.format(text=text, label=label) + "\n" for text, label in ROWS)


def examples(data):
    return [(one.first, one.label) for one in data.files["train"].pairs]


@pytest.mark.parametrize(
    "files",
    [
        {"train.tsv": lines("{text}\t{label}")},
        {"train.csv": lines('{label},"{text}"')},
        {"polarity.train": lines("{label} {text}")},
        {"train.txt": lines("__label__{label} {text}")},
        {"train.csv": "text,intent\n" + lines('"{text}",{label}')},
        {"train_text.txt": lines("{text}"), "train_labels.txt": lines("{label}")},
        {"train/seq.in": lines("{text}"), "train/label": lines("{label}"), "train/seq.out": ""},
        {f"{label}/{n}.txt": text for n, (text, label) in enumerate(ROWS)},
        {f"train/{label}/{n}": text for n, (text, label) in enumerate(ROWS)},
    ],
    ids=lambda files: next(iter(files)),
)
def test_each_layout_gives_the_same_examples(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert sorted(examples(load(tmp_path))) == sorted(ROWS)


def test_ambiguous_columns_are_asked_for_by_number(tmp_path):
    (path := tmp_path / "news.csv").write_text(lines('{label},A title of note,"{text}"'))
    with pytest.raises(UserError, match=r"no header.*2 = 'A title of note'.*--text_column=2\+3"):
        load(path)
    joined = load(path, label_column="1", text_column="2+3")
    assert examples(joined) == [(f"A title of note {text}", label) for text, label in ROWS]
    pairs = load(path, label_column="1", first_column="3", second_column="2")
    assert examples(pairs) == ROWS and pairs.form == "pair"


def test_a_class_that_is_named_like_a_column_makes_no_header(tmp_path):
    rows = [(text, ["comment", "question"][int(label)]) for text, label in ROWS]
    (path := tmp_path / "a.tsv").write_text("".join(f"{text}\t{label}\n" for text, label in rows))
    assert examples(load(path)) == rows


def test_trec_and_the_sts_benchmark(tmp_path):
    for name in ("train_1000.label", "TREC_10.label"):
        (tmp_path / name).write_text(
            "".join(
                f"LOC:city Where is {n} ?\nNUM:date When {n} ?\nNUM:dist How far {n} ?\n"
                for n in range(10)
            )
        )
    assert load(tmp_path).classes == ("LOC", "NUM") and load(tmp_path).sizes["test"] == 30
    assert len(load(tmp_path, label_column="fine_label").classes) == 3
    rows = [
        f'main-news\th\t2013\t{n}\t{n / 7:.2f}\tA "b {n}\tC' + n % 2 * "\tx\ty" for n in range(30)
    ]
    (tmp_path / "sts.csv").write_text("\n".join(rows))
    assert load(tmp_path / "sts.csv").files["train"].pairs[1][:3] == ('A "b 1', "C", "0.14")


def test_fast_text_may_have_any_number_of_labels_anywhere_on_a_line(tmp_path):
    forms = ["__label__a one {}", "__label__a __label__b two {}", "three {} __label__b", "bare {}"]
    (tmp_path / "a.txt").write_text("".join(forms[n % 4].format(n) + "\n" for n in range(40)))
    data = load(tmp_path / "a.txt")
    labels = {one.first: one.label for own in data.splits.values() for one in own}
    assert [labels[text] for text in ("one 0", "two 1", "three 2")] == ["a", "a|b", "b"]
    assert len(data.files["train"].left_out["no label"]) == 10


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["Этот фильм очень хороший", "Это было скучно и долго"]),
        ("gbk", ["这家饭店的菜很好吃", "服务太慢了我不喜欢"]),
        ("cp932", ["この映画はとても面白かったです", "サービスが遅くて残念でした"]),
        ("cp1252", ["Le café était très bon", "Déçu, c'était naïf"]),
    ],
)
def test_an_encoding_is_detected_and_named(tmp_path, caplog, encoding, words):
    rows = [(f"{words[n % 2]} {n}", str(n % 2)) for n in range(30)]
    content = "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows)
    (tmp_path / "a.tsv").write_bytes(content.encode(encoding))
    assert examples(load(tmp_path / "a.tsv")) == rows
    assert "is not UTF-8, and is read as" in caplog.text and "--encoding" in caplog.text


def test_an_encoding_can_be_given_and_late_utf8_needs_none(tmp_path):
    content = "text\tlabel\n" + lines("{text}\t{label}") * 2000 + "Žluť\t1\n"
    for encoding, given in [("iso-8859-2", "iso-8859-2"), ("utf-8", ""), ("utf-8", "cp1251")]:
        (tmp_path / "a.tsv").write_bytes(content.encode(encoding))
        assert examples(load(tmp_path / "a.tsv", encoding=given))[-1] == ("Žluť", "1")
    (tmp_path / "a.tsv").write_bytes("text\tlabel\nŽluť\t1\n".encode() + b"caf\xe9\t0\n")
    with pytest.raises(UserError, match="line 3: the text is not valid utf-8"):
        load(tmp_path / "a.tsv", encoding="utf-8")
    with pytest.raises(ValueError, match="--encoding must be the name of a text encoding"):
        load(tmp_path / "a.tsv", encoding="base64")


def test_columns_decide_the_kind_and_a_flag_overrides(tmp_path, casmas):
    def kind(path, *flags):
        (task,) = json.loads(casmas("inspect", f"--tasks={path}", *flags, "--json"))[
            "tasks"
        ].values()
        return task["kind"]

    np.save(tmp_path / "clip1.npy", np.ones([2, 2]))
    (texts := tmp_path / "descriptions.tsv").write_text(
        "id\ttext\tlabel\n" + lines("7\t{text}\t{label}")
    )
    assert kind(texts) == kind(tmp_path) == "pairs"
    texts.write_text("clip\ttext\tlabel\n" + lines("clip1\t{text}\t{label}"))
    assert "too few" in casmas("inspect", f"--tasks={texts}", status=2)  # As captions of one clip.
    assert kind(texts, "--kind=text") == "pairs"
    refusal = casmas("inspect", f"--tasks={texts}", "--kind=x", status=2)
    assert "must be one of text, language, seq2seq, captions, tagging" in refusal


def test_a_name_with_a_comma_and_task_names_that_would_clash(tmp_path, casmas):
    domains = ["C++", "C#", "दिल", "दाल", "長" * 90]
    body = "".join(lines("{text}\t{label}\t" + domain) for domain in domains)
    (path := tmp_path / "All, final.tsv").write_text("text\tlabel\tdomain\n" + body)
    printed = casmas("inspect", f"--tasks={path}", "--task_column=domain", "--json")
    assert list(json.loads(printed)["tasks"]) == ["c_plus_plus", "c_sharp", "दिल", "दाल", "長" * 73]
    assert "Task दिल" in casmas("inspect", f"--tasks=दिल={path}")


def test_a_stray_cell_far_away_is_read_without_a_grid_up_to_it(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for row in [("text", "label"), *ROWS]:
        book.active.append(row)
    book.active["AZ900000"] = " "
    book.save(tmp_path / "a.xlsx")
    monkeypatch.delattr(workbooks, "_cells")
    assert examples(load(tmp_path / "a.xlsx")) == ROWS


def test_inspect_does_not_import_tensorflow(pets):
    program = (
        f"import sys, casmas_tf as c; c.run_inspect(c.InspectSettings(tasks={str(pets)!r})); "
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
