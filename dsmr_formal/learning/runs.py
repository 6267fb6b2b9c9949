"""A run: batches of work, kept in a folder from which it resumes."""

import csv
import io
import json
import platform
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dsmr_formal.errors import InputError, require_between
from dsmr_formal.files import POLICY_FILE, RESULT_FILE, SETTINGS_FILE, write_file
from dsmr_formal.folders import BATCHES_FILE, CHECKPOINT_FILE, LAST_FILE, RUN_FILES, Folder
from dsmr_formal.kinds import KINDS
from dsmr_formal.policies.loading import load_policy
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import Policy

FORMAT = 1
ADDED_SETTINGS = ("action_mode", "normalization", "task_code", "transfer")
"""A stored run may lack these, and still resumes."""
CONTENTS = {
    "built": "another limit on the states",
    "grid_hash": "another map",
    "model_hash": "another text of the model",
    "task_fingerprint": "another task",
    "task_code": "other Python code in its task",
    "input": "other weights in its first policy",
    "policy_fingerprint": "other weights in its first policy",
}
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
    best: Network
    rows: list[Row]
    stop_reason: str
    seconds: float


@dataclass
class Run:
    """An open run. It keeps its files at `place` as it goes, and without a folder nowhere."""

    folder: Folder | None
    place: Path
    settings: dict[str, Any]
    resumes: bool = False

    @classmethod
    def without_folder(cls, settings: Mapping[str, Any]) -> "Run":
        return cls(None, Path(), dict(settings))

    @classmethod
    def open(cls, folder: Folder, settings: Mapping[str, Any], names: list[str]) -> "Run":
        """In a locked folder, which will get the files `names`.

        An unfinished run with the same settings resumes. One that replaces another works beside
        it, so that the other stays whole until the end.
        """
        plain = json.loads(json.dumps(dict(settings)))
        ours = folder.ours()
        unfinished = SETTINGS_FILE in ours and RESULT_FILE not in ours
        obstacle = _obstacle(folder.path, plain) if unfinished else None
        if obstacle and not folder.overwrite:
            raise InputError(obstacle)
        resumes = unfinished and not obstacle
        folder.require_room(names, ours if resumes else ())
        if resumes or not ours:
            return cls(folder, folder.path, plain, resumes)
        return cls(folder, folder.workplace, plain, not _obstacle(folder.workplace, plain))

    def saved_policy(self, source: str) -> Policy:
        """The best policy as its file has it, under the name `source` that the file will have."""
        policy = load_policy(self.place / POLICY_FILE)
        return policy.with_info(replace(policy.info, source=source, files=(source,)))

    @contextmanager
    def finishing(self) -> Iterator[Path]:
        """A new folder for the result. With the run's files, it takes the place of the old ones."""
        assert self.folder
        with self.folder.replacing() as beside:
            for name in RUN_FILES:
                write_file(beside / name, (self.place / name).read_bytes())
            yield beside

    def drive(
        self,
        process: Process,
        confirmed: Callable[[Network], Network],
        seconds: float | None,
        on_batch: OnBatch | None,
    ) -> History:
        """Advance `process` from the last stored batch until it stops or the time is spent.

        The result is what becomes of its best policy once that is `confirmed`.
        """
        if seconds is not None:
            require_between("seconds", seconds, 0, exclusive=True)
        rows = self._resume(process)
        spent = rows[-1]["seconds"] if rows else 0.0
        began = time.monotonic() - spent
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
        best = confirmed(process.best)
        self._publish(best, process.last, rows)
        return History(best, rows, reason, spent)

    def _resume(self, process: Process) -> list[Row]:
        if not self.resumes or not (self.place / CHECKPOINT_FILE).exists():
            return []
        stored = _read_checkpoint(self.place / CHECKPOINT_FILE)
        process.restore(_unpacked(stored["process"]))
        return list(json.loads(stored["rows"]))

    def _store(self, process: Process, rows: list[Row]) -> None:
        if self.folder is None:
            return
        # This one file commits the batch. The others can be written again from it.
        import torch

        content = io.BytesIO()
        torch.save({"rows": json.dumps(rows), "process": _packed(process.snapshot())}, content)
        self._begin(self.folder)
        write_file(self.place / CHECKPOINT_FILE, content.getbuffer())
        self._publish(process.best, process.last, rows)

    def _begin(self, folder: Folder) -> None:
        # Not before there is work to keep: a refused run must not block its corrected twin.
        if self.resumes:
            return
        if self.place == folder.path:
            folder.claim([*RUN_FILES, CHECKPOINT_FILE])
        (self.place / CHECKPOINT_FILE).unlink(missing_ok=True)
        stored = {"format": FORMAT, "settings": self.settings, "versions": versions()}
        write_file(self.place / SETTINGS_FILE, json.dumps(stored, indent=1))
        self.resumes = True

    def _publish(self, best: Network, last: Network, rows: list[Row]) -> None:
        if self.folder is None:
            return
        self._begin(self.folder)
        best.save(self.place / POLICY_FILE)
        last.save(self.place / LAST_FILE)
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
        write_file(self.place / BATCHES_FILE, text.getvalue())


def stored_settings(place: Path) -> dict[str, Any]:
    """Those of the run in a folder, or nothing."""
    try:
        return dict(json.loads((place / SETTINGS_FILE).read_bytes())["settings"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _obstacle(place: Path, settings: Mapping[str, Any]) -> str | None:
    """Why the run at `place` cannot go on with these settings."""
    stored = stored_settings(place)
    if not stored:
        return f"{place / SETTINGS_FILE} is damaged. Add `overwrite=True` to start again."
    by_content = {*KINDS, *["policy"] * ("policy_fingerprint" in stored)}  # Files may move.
    for key in (key for key in {**stored, **settings} if key not in by_content):
        if stored.get(key) != settings.get(key) and (key in stored or key not in ADDED_SETTINGS):
            change = f"{key} = {stored.get(key)}, not {settings.get(key)}"
            return (
                f"{place} holds a run with {CONTENTS.get(key, change)}. Repeat its command, with "
                "the same inputs, to resume it. Or choose another `out`, or add `overwrite=True`."
            )
    try:
        if (place / CHECKPOINT_FILE).exists():
            _read_checkpoint(place / CHECKPOINT_FILE)
    except InputError as damage:
        return str(damage)
    return None


def _read_checkpoint(path: Path) -> dict[str, Any]:
    """torch stores a checksum with each part of the file, but does not compare it."""
    import torch

    try:
        checked = io.BytesIO()
        with zipfile.ZipFile(path) as archive, zipfile.ZipFile(checked, "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, archive.read(name))
        checked.seek(0)
        return dict(torch.load(checked, map_location="cpu", weights_only=True))
    except Exception:  # A damaged file fails with almost any exception.
        raise InputError(f"{path} is damaged. Add `overwrite=True` to start again.") from None


def versions() -> dict[str, str]:
    packages = ("dsmr-formal", "numpy", "numba", "torch", "stormpy", "gymnasium")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def _packed(value: Any) -> Any:
    """With NumPy's types replaced, because torch's safe loader does not take them."""
    import torch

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
