"""Every command and its Python function, on a small input and one about ten times larger.

A command is a whole process, with imports and figures. Its first run has an empty numba cache.
A function is timed in a process that has already called it once. Name commands to time only those.
"""

import os
import shlex
import sys
import tempfile
from pathlib import Path

from measuring import COMMAND, header, process, row, timed

import dsmr_formal as dsmr
from dsmr_formal.racetrack.catalog import shipped_policy_file

MAPS = ("fork", "ring")  # 3,000 and 32,000 states.


def jobs(name, scale):
    """For each command, its arguments and a function of a fresh folder."""
    policy = shipped_policy_file(dsmr.load_map(name))
    given = shlex.quote(str(policy))
    Path("plan.toml").write_text(
        f'maps = [{{name = "{name}", policy = "{policy}"}}]\n'
        'strategies = ["default", "gap"]\nseeds = [0]\n[refine]\nbatches = 2\n'
    )

    def courier():
        return dsmr.load_model("courier", "minutes", const={"N": 30 * scale})

    def cartpole():
        return dsmr.load_task("cartpole")

    return {
        "--help": ("--help", None),
        "maps": (f"maps {name}", lambda _: dsmr.maps(name)),
        "check": (f"check --map {name}", lambda _: dsmr.check(name)),
        "check --out": (f"check --map {name} --out out", lambda out: dsmr.check(name, out=out)),
        "optimal": (f"optimal --map {name}", lambda _: dsmr.optimal(name)),
        "optimal --model": (
            f"optimal --model courier --const N={30 * scale} --property minutes",
            lambda _: dsmr.optimal(courier()),
        ),
        "explain": (f"explain --map {name}", lambda _: dsmr.explain(name)),
        "compare": (
            f"compare --map {name} --policy {given} --policy {given}",
            lambda _: dsmr.compare(name, policy, policy),
        ),
        "report": (f"report --map {name} -o out", lambda out: dsmr.report(dsmr.check(name), out)),
        "export, PRISM": (
            f"export --map {name} -o out/m.prism",
            lambda out: dsmr.export(name, out / "m.prism"),
        ),
        "export, DRN": (
            f"export --map {name} -o out/m.drn",
            lambda out: dsmr.export(name, out / "m.drn"),
        ),
        "train, 2 batches": (
            f"train --map {name} --batches 2 --out out",
            lambda out: dsmr.train(name, batches=2, out=out),
        ),
        "refine, 2 batches": (
            f"refine --map {name} --batches 2 --out out",
            lambda out: dsmr.refine(name, batches=2, out=out),
        ),
        "repair": (
            f"repair --map {name} --policy {given} --out out",
            lambda out: dsmr.repair(name, policy, out=out),
        ),
        "experiment, 2 runs": (
            f"experiment {Path('plan.toml').resolve()} --out out",
            lambda out: dsmr.experiment("plan.toml", out=out),
        ),
        "check --task": (
            f"check --task cartpole --runs {300 * scale}",
            lambda _: dsmr.check(cartpole(), runs=300 * scale),
        ),
        "falsify": (
            f"falsify --task cartpole --simulations {10 * scale}",
            lambda _: dsmr.falsify(cartpole(), simulations=10 * scale),
        ),
    }


def command(line, cache):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        return process([*COMMAND, *shlex.split(line)], cwd=folder, env=environment)[:2]


def function(call):
    with tempfile.TemporaryDirectory() as folder:
        return timed(lambda: call(Path(folder)))[0]


def main():
    # All processes come first, because a child's peak memory starts at its parent's size.
    chosen = [
        job for job in jobs(MAPS[0], 1) if not sys.argv[1:] or job.split()[0].strip(",") in sys.argv
    ]
    cells = {job: [] for job in chosen}
    for job in chosen:
        with tempfile.TemporaryDirectory() as cache:
            for name, scale in ((MAPS[0], 1), (MAPS[0], 1), (MAPS[1], 10)):
                seconds, memory = command(jobs(name, scale)[job][0], cache)
                cells[job].append(f"{seconds:.2f}")
        cells[job].append(f"{memory:.0f}")
    header("Command", "First run", "Small", "Large", "MB, large", "Python, small", "Python, large")
    for job in chosen:
        times = []
        for name, scale in ((MAPS[0], 1), (MAPS[0], 1), (MAPS[1], 10)):
            call = jobs(name, scale)[job][1]
            times.append(f"{function(call):.2f}" if call else "")
        row(f"`{job}`", *cells[job], *times[1:])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
