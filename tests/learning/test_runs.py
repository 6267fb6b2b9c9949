import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

import dsmr_formal as dsmr
from dsmr_formal.files import shipped
from dsmr_formal.policies.network import fingerprint

HAIRPIN = shipped("models/policies/hairpin.safetensors")
UNBUILT = {"max_states": 10_000, "episodes": 100, "batches": 3}
JOBS = {
    "default": lambda **more: dsmr.refine(
        "hairpin", strategy="td", analysis="smc", episodes=2000, buffer=5000, batches=4, **more
    ),
    "thesis": lambda **more: dsmr.train(
        "hairpin", preset="thesis", episodes=100, batches=4, **more
    ),
    "archive": lambda **more: dsmr.train(
        model="courier", property="minutes", const="N=1", episodes=100, batches=3, **more
    ),
    "unbuilt": lambda **more: dsmr.refine("hairpin", strategy="archive", **UNBUILT, **more),
    "unbuilt-thesis": lambda **more: dsmr.refine(
        "hairpin", preset="thesis", strategy="position", **UNBUILT, **more
    ),
    "repair": lambda **more: dsmr.repair("barto-big", HAIRPIN, transfer=True, batches=3, **more),
}


def outcome(folder):
    rows = [row | {"seconds": 0} for row in dsmr.load_result(folder).record["batches"]]
    return rows, [
        fingerprint(dsmr.load_policy(folder / f"{n}.safetensors")) for n in ("policy", "last")
    ]


def interrupt(row):
    if row["batch"] == 1:
        raise KeyboardInterrupt


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_an_interrupted_run_resumes_to_the_same_result(tmp_path, job):
    job(out=tmp_path / "whole", figures=())
    with pytest.raises(KeyboardInterrupt):
        job(out=tmp_path / "cut", on_batch=interrupt)
    with pytest.raises(dsmr.InputError, match="unfinished"):
        dsmr.load_result(tmp_path / "cut")
    with pytest.raises(dsmr.InputError, match="seed = 0, not 1"):
        job(out=tmp_path / "cut", seed=1)
    resumed = []
    job(out=tmp_path / "cut", figures=(), on_batch=resumed.append)
    assert resumed[0]["batch"] == 2
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")


@pytest.mark.parametrize("writes", [1, 2, 3, 7, 20, 24, 29])
def test_a_full_disk_loses_no_batch(tmp_path, monkeypatch, writes):
    job, left = JOBS["default"], iter(range(writes))
    job(out=tmp_path / "whole", figures=())

    def fsync(_descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        job(out=tmp_path / "cut", figures=())
    job(out=tmp_path / "cut", figures=())
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")
    assert not list(tmp_path.glob("cut/*.partial"))


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_running_command_holds_its_folder_until_it_is_stopped(run, sent, status):
    line = "train --map tiny --episodes 2000 --batches 100000 --until 1 --out run"
    command = [sys.executable, "-m", "dsmr_formal", *line.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline().startswith("batch 1 ")
            assert "Another run is writing" in run(line, status=2).stderr
        finally:
            process.send_signal(sent)
        assert "Traceback" not in process.stderr.read()
        assert process.wait() == status

    def stop(row):
        raise KeyboardInterrupt(row["batch"])

    with pytest.raises(KeyboardInterrupt) as stopped:
        dsmr.train("tiny", episodes=2000, batches=100000, until=1.0, out="run", on_batch=stop)
    assert stopped.value.args[0] > 1


def test_a_run_is_a_folder_that_is_not_overwritten_unasked(tmp_path):
    result = JOBS["default"](out=tmp_path, seed=7)
    stored = json.loads((tmp_path / "settings.json").read_text())
    assert (stored["settings"]["seed"], stored["versions"]["python"][0]) == (7, "3")
    assert len((tmp_path / "batches.csv").read_text().splitlines()) == 1 + 4
    names = {path.name for path in tmp_path.iterdir()}
    assert {"learning-curve.png", "over-time.png", "sampling.png", "last.safetensors"} <= names
    assert "checkpoint.pt" not in names
    assert dsmr.load_result(tmp_path).to_dict() == result.to_dict()
    with pytest.raises(dsmr.InputError, match="`overwrite"):
        JOBS["default"](out=tmp_path, seed=7)
    with pytest.raises(dsmr.InputError, match="is an input"):
        dsmr.repair("hairpin", tmp_path, out=tmp_path, overwrite=True)
    shutil.copy(tmp_path / "policy.safetensors", copy := tmp_path / "copy.safetensors")
    again = dsmr.repair("hairpin", copy, out=tmp_path, overwrite=True, figures=())
    assert again.summary["before"] == result.summary["after"]
    assert not list(tmp_path.glob("*.png"))


def test_tensorboard_gets_each_batch_of_a_resumed_run_once(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with pytest.raises(dsmr.InputError, match="Add `out`"):
        JOBS["thesis"](tensorboard=True)
    with pytest.raises(KeyboardInterrupt):
        JOBS["thesis"](out=tmp_path, tensorboard=True, on_batch=interrupt)
    result = JOBS["thesis"](out=tmp_path, tensorboard=True, figures=())
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("value")
    assert [event.step for event in logged] == [1, 2, 3, 4]
    assert [x.value for x in logged] == pytest.approx([row["value"] for row in result.batches])
