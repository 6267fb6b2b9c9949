"""Each learner, from nothing, in three worlds that it does not build.

python benchmarks/large_learning.py QVBS_FOLDER [SUBJECT ...]
"""

import json
import sys
import tempfile
from pathlib import Path

from measuring import COMMAND, header, process, row

FOLDER = Path(sys.argv[1])
SUBJECTS = {
    "tireworld.45": ["--model", FOLDER / "tireworld.45.jani", "--property", "goal"],
    "pacman": [
        *("--model", FOLDER / "pacman.nm", "--const", "MAXSTEPS=100"),
        *("--property", 'Pmin=? [F "Crash"]'),
    ],
    "barto-big_scaled_10": ["--map", "barto-big_scaled_10", "--noise", "0.5"],
}
JOBS = ("repair", "train", "train --preset thesis --batches 200 --seconds 90")


def measure(name, job):
    with tempfile.TemporaryDirectory() as out:
        command = [*COMMAND, *job.split(), *SUBJECTS[name], "--out", out, "--json"]
        seconds, megabytes, output = process(command)
    summary = json.loads(output)["summary"]
    value = summary.get("goal") or summary["value"]
    text = f"{value['estimate']:.4f} in [{value['low']:.4f}, {value['high']:.4f}]"
    text = text if value["exact"] is None else f"{value['exact']:.4f}"
    row(name, f"`{job}`", text, f"{seconds:.0f}", f"{megabytes:,.0f}")


if __name__ == "__main__":
    header("Subject", "Command", "Probability", "Seconds", "MB")
    for name in sys.argv[2:] or SUBJECTS:
        for job in JOBS:
            measure(name, job)
