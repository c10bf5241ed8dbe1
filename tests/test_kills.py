import subprocess
import sys

from tests.manual import ROOT


def test_a_search_killed_at_random_moments_ends_as_an_unbroken_one(search_run, tmp_path):
    flags = [f"--work={tmp_path}/work", "--kills=2", "--longest=20"]
    search = f"search --flagfile={search_run}/settings.flags --baselines="
    done = subprocess.run(
        [sys.executable, ROOT / "benchmarks/kills.py", *flags, search],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "| yes |" in done.stdout, done.stdout + done.stderr
