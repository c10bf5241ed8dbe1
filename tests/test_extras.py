import sys
import tomllib

import pytest

from tests.manual import ROOT


@pytest.fixture
def without_pycocoevalcap(monkeypatch):
    for name in [*(name for name in sys.modules if name.startswith("pycocoevalcap."))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)


@pytest.mark.usefixtures("without_pycocoevalcap")
def test_captioning_names_its_missing_extra_before_anything_is_written(casmas, tmp_path):
    error = casmas("search", "--tasks=synthetic/shapes", f"--run_dir={tmp_path}/run", status=2)
    assert "pip install '.[captioning]'" in error and not (tmp_path / "run").exists()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "pycocoevalcap" in str(project["optional-dependencies"]["captioning"])
    assert "pycocoevalcap" not in str(project["dependencies"])
