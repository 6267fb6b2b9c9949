"""A run: batches of work, kept in a folder from which it resumes."""

import csv
import hashlib
import io
import json
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from dsmr_formal.errors import InputError, require_between
from dsmr_formal.files import RESULT_FILE, PathLike, locked, refuse_existing, write_file
from dsmr_formal.policies.loading import POLICY_FILE
from dsmr_formal.policies.network import Network
from dsmr_formal.refinement.torch_network import one_thread

FORMAT = 1
SETTINGS_FILE = "settings.json"
BATCHES_FILE = "batches.csv"
LAST_FILE = "last.safetensors"
CHECKPOINT_FILE = "checkpoint.pt"
RUN_FILES = (RESULT_FILE, SETTINGS_FILE, BATCHES_FILE, POLICY_FILE, LAST_FILE, CHECKPOINT_FILE)
Row = dict[str, Any]
OnBatch = Callable[[Row], None]


class Process(Protocol):
    """Work that improves a network one batch at a time."""

    @property
    def best(self) -> Network: ...

    @property
    def last(self) -> Network: ...

    def stop_reason(self) -> str | None:
        """Why no further batch is due, or None while one is."""
        ...

    def advance(self, time_used: float) -> Row:
        """Do one batch and describe it in plain numbers and text.

        `time_used` is the share of the time budget that is spent, and 0 without one.
        """
        ...

    def snapshot(self) -> dict[str, Any]:
        """All state, as nested dicts and lists of plain values, tensors and NumPy arrays."""
        ...

    def restore(self, snapshot: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class History:
    rows: list[Row]
    stop_reason: str
    seconds: float


@dataclass(frozen=True)
class Run:
    """An open run. Without a folder it stores nothing."""

    folder: Path | None
    settings: dict[str, Any]

    def drive(
        self, process: Process, seconds: float | None = None, on_batch: OnBatch | None = None
    ) -> History:
        """Advance `process` from the last stored batch until it stops or the time is spent."""
        if seconds is not None:
            require_between("--seconds", seconds, 0, exclusive=True)
        rows = self._resume(process)
        spent = rows[-1]["seconds"] if rows else 0.0
        began = time.monotonic() - spent
        with one_thread():
            while (reason := process.stop_reason()) is None:
                if seconds is not None and spent >= seconds:
                    reason = "the time budget is spent"
                    break
                row = process.advance(spent / seconds if seconds else 0.0)
                spent = time.monotonic() - began
                rows.append({"batch": len(rows) + 1, "seconds": round(spent, 3), **row})
                self._store(process, rows)
                if on_batch:
                    on_batch(rows[-1])
        self._publish(process, rows)
        return History(rows, reason, spent)

    def _resume(self, process: Process) -> list[Row]:
        if self.folder is None or not (self.folder / CHECKPOINT_FILE).exists():
            return []
        path = self.folder / CHECKPOINT_FILE
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
        except Exception:  # A damaged file fails in torch with almost any exception.
            raise InputError(f"{path} is damaged. Add --overwrite to start again.") from None
        process.restore(_unpacked(stored["process"]))
        return list(json.loads(stored["rows"]))

    def _store(self, process: Process, rows: list[Row]) -> None:
        if self.folder is None:
            return
        # This one file commits the batch. The others can be written again from it.
        content = io.BytesIO()
        torch.save({"rows": json.dumps(rows), "process": _packed(process.snapshot())}, content)
        self._write_settings(self.folder)
        write_file(self.folder / CHECKPOINT_FILE, content.getbuffer())
        self._publish(process, rows)

    def _write_settings(self, folder: Path) -> None:
        # Not before there is work to keep: a refused run must not block its corrected twin.
        if not (folder / SETTINGS_FILE).exists():
            stored = {"format": FORMAT, "settings": self.settings, "versions": versions()}
            write_file(folder / SETTINGS_FILE, json.dumps(stored, indent=1))

    def _publish(self, process: Process, rows: list[Row]) -> None:
        if self.folder is None:
            return
        self._write_settings(self.folder)
        process.best.save(self.folder / POLICY_FILE)
        process.last.save(self.folder / LAST_FILE)
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
        write_file(self.folder / BATCHES_FILE, text.getvalue())


@contextmanager
def open_run(out: PathLike | None, settings: Mapping[str, Any], overwrite: bool) -> Iterator[Run]:
    """Hold the folder `out` for a run. An unfinished run with the same settings resumes.

    The caller finishes the run by saving its result there before it leaves the block.
    """
    plain = json.loads(json.dumps(dict(settings)))
    if out is None:
        yield Run(None, plain)
        return
    folder = Path(out).expanduser()
    with locked(folder):
        if overwrite:
            # The policies stay until new ones replace them: one may be this run's input.
            for name in (RESULT_FILE, CHECKPOINT_FILE, SETTINGS_FILE):
                (folder / name).unlink(missing_ok=True)
        elif (folder / RESULT_FILE).exists():
            raise InputError(
                f"{folder} holds a finished result. Choose another --out, or add --overwrite."
            )
        elif (folder / SETTINGS_FILE).exists():
            require_same_settings(folder, plain)
        else:
            refuse_existing((folder / name for name in RUN_FILES), overwrite)
        yield Run(folder, plain)
        if (folder / RESULT_FILE).exists():
            (folder / CHECKPOINT_FILE).unlink(missing_ok=True)


def require_same_settings(folder: Path, settings: Mapping[str, Any]) -> None:
    try:
        stored = dict(json.loads((folder / SETTINGS_FILE).read_bytes())["settings"])
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder / SETTINGS_FILE} is not the settings of a run. Choose another --out."
        ) from None
    for key in {**stored, **settings}:
        if stored.get(key) != settings.get(key):
            raise InputError(
                f"{folder} holds a run with {key} = {stored.get(key)}, not {settings.get(key)}. "
                "Repeat its command to resume it, choose another --out, or add --overwrite."
            )


def fingerprint(network: Network) -> str:
    """Names the weights, so that a run does not resume with another input policy."""
    content = b"".join(array.tobytes() for array in network.tensors().values())
    return hashlib.sha256(content + network.activation.encode()).hexdigest()[:16]


def versions() -> dict[str, str]:
    packages = ("dsmr-formal", "numpy", "numba", "torch", "stormpy", "gymnasium")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def _packed(value: Any) -> Any:
    """With NumPy's types replaced, because torch's safe loader does not take them."""
    if isinstance(value, np.ndarray):
        return {"ndarray": torch.from_numpy(np.require(value, requirements=["C", "W"]))}
    if isinstance(value, np.generic):
        return value.item()
    return _map_inside(_packed, value)


def _unpacked(value: Any) -> Any:
    if isinstance(value, dict) and list(value) == ["ndarray"]:
        return value["ndarray"].numpy()
    return _map_inside(_unpacked, value)


def _map_inside(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(function(item) for item in value)
    return value
