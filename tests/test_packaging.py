"""casmas as users install it, away from the checkout. Its dependencies are those of the tests."""

import json
import re
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from casmas_tf.files import file_digests
from tests.samples import FLAGS

ROOT = FLAGS.parent
BRIEF_DEMO = (
    "--flagfile=flags/demo.flags --units=8 --nodes=2 --search_rounds=1 --weight_steps=2 "
    "--controller_steps=1 --derive_samples=1 --shortlist=1 --retrain_epochs=1 --baselines="
)
NOT_SHIPPED = r"index\.json|banking-intents/|[\w-]+-cell/2/"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_it_runs_the_demo_and_finds_the_zoo_and_the_flagfiles(
    source, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    home = tmp_path / "environment"
    venv.create(home)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    what = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
        (what,) = tmp_path.glob("*.whl")
    install = ["install", "--no-deps", "--no-build-isolation", "--ignore-installed", what]
    run(home / "bin/python", "-m", "pip", *install, cwd=tmp_path)

    def casmas(words):
        return json.loads(run(home / "bin/casmas", *words.split(), "--json", cwd=tmp_path))

    assert file_digests(packages / "casmas_tf/flags") == file_digests(ROOT / "flags")
    zoo, whole = packages / "casmas_tf/model_zoo", file_digests(ROOT / "model_zoo")
    shipped = {name: digest for name, digest in whole.items() if not re.match(NOT_SHIPPED, name)}
    assert file_digests(zoo) == shipped
    assert sum(path.stat().st_size for path in zoo.rglob("*")) < 25_000_000
    (entry,) = casmas("zoo show sick-cell")["entries"]
    assert Path(entry["path"]).is_relative_to(packages)
    assert casmas("reproduce 4 --norun")["tables"]["4"]["rows"]
    assert casmas(f"search {BRIEF_DEMO}")["tasks"]["logic"]["synthetic"]
    assert ".verdict" in (tmp_path / "runs/demo/report.html").read_text()
