"""Puts `casmas serve` under load with wrk, on the same machine. It needs Linux, for the memory.

    python benchmarks/serve_load.py --model=runs/banking77 --tasks=DATA/banking77

Each request has one of the task's test texts. One connection is timed first, and then 64.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tables import print_table

from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import DataSettings

_SCRIPT = """
local bodies, count = {}, 0
for line in io.lines("%s") do bodies[#bodies + 1] = line end
request = function()
  count = count + 1
  return wrk.format("POST", nil, nil, bodies[count %% #bodies + 1])
end
"""
_LOOKS = 5


def megabytes(process: int) -> int:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * 4096 // 10**6


def under_load(
    address: str, script: Path, connections: int, seconds: int, server: int
) -> list[str]:
    flags = [
        "-t1",
        f"-c{connections}",
        f"-d{seconds}s",
        f"-s{script}",
        "--latency",
        "--timeout=10s",
    ]
    with subprocess.Popen(["wrk", *flags, address], stdout=subprocess.PIPE, text=True) as wrk:
        memory = []
        for _ in range(_LOOKS):
            time.sleep(seconds / _LOOKS)
            memory.append(str(megabytes(server)))
        report = wrk.communicate()[0]
    figures = (
        re.findall(rf"{name}\s+(\S+)", report)[-1] for name in ("Requests/sec:", "50%", "99%")
    )
    errors = "; ".join(re.findall(r"(?:Socket errors|Non-2xx).*", report)) or "none"
    return [str(connections), str(seconds), *figures, errors, ", ".join(memory)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--tasks", required=True)
    parser.add_argument("--seconds", type=int, default=300)
    given = parser.parse_args()
    test = load_data(Source.parse(given.tasks), DataSettings()).splits["test"]
    command = [sys.executable, "-m", "casmas_tf", "serve", f"--model={given.model}", "--port=0"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
    ):
        try:
            bodies, script = Path(folder, "bodies"), Path(folder, "script.lua")
            bodies.write_text("".join(json.dumps({"instances": [e.first]}) + "\n" for e in test))
            script.write_text(_SCRIPT % bodies)
            assert server.stderr
            address = next(line for line in server.stderr if ":predict" in line).split()[-1]
            loads = [(1, min(given.seconds, 15)), (64, given.seconds)]
            rows = [under_load(address, script, *load, server.pid) for load in loads]
        finally:
            server.terminate()
    heading = ["Connections", "Seconds", "Requests a second", "Median", "99%", "Errors", "MB"]
    print_table(heading, rows)


if __name__ == "__main__":
    main()
