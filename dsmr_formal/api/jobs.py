"""One job of an experiment: whether its stored result still stands, and how it is run."""

import hashlib
import json
import statistics
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

import dsmr_formal as dsmr
from dsmr_formal.api.calls import READING
from dsmr_formal.errors import InputError
from dsmr_formal.files import RESULT_FILE, content_digest, write_file
from dsmr_formal.folders import foreign_file
from dsmr_formal.learning.experiments import Job, Outcome
from dsmr_formal.learning.runs import stored_settings
from dsmr_formal.models.loading import model_files
from dsmr_formal.models.source import model_digest
from dsmr_formal.policies.network import fingerprint
from dsmr_formal.reports.result import Result
from dsmr_formal.reports.run import RunResult
from dsmr_formal.reports.stored import load_result

JOB_FILE = "job.json"
AGAIN = "Choose another `out`, or add `overwrite=True`."


class _Marker(msgspec.Struct):
    """Written before a job runs. Until it ends, the folder has the result that it `replaces`."""

    subject: dict[str, Any]
    options: dict[str, Any]
    inputs: dict[str, str] | None = None
    replacement: str | None = None
    replaces: str | None = None


@dataclass(frozen=True)
class Jobs:
    """Files that jobs name are looked for in `base`. `replacement` names an `overwrite=True`."""

    folder: Path
    base: Path
    figures: list[str]
    replacement: str | None
    _subjects: dict[str, dict[str, str]] = field(default_factory=dict)

    def finished(self, job: Job) -> Outcome | None:
        """What the stored result comes to, or None if the job has to run."""
        result = self.folder / job.folder / RESULT_FILE
        if not result.exists():
            return None
        try:
            marker = self._marker(job)
            change = self._change(job, marker) if marker else "with other settings"
        except (InputError, OSError) as error:
            return {"error": str(error)}
        if self.replacement and (change or not marker or marker.replacement != self.replacement):
            return None
        if change:
            return {"error": f"It was finished {change}. {AGAIN}"}
        return _outcome(load_result(result))

    def run(self, job: Job) -> Outcome:
        """Runs on a worker, perhaps a second time."""
        self._subjects.clear()  # A file may have changed since the experiment began.
        if outcome := self.finished(job):
            return outcome
        place, given = self.folder / job.folder, job.subject
        options: dict[str, Any] = {"noise": given.noise}
        if job.strategy is not None:
            options |= {"policy": self._policy(job), "strategy": job.strategy, **self._reading(job)}
        options = {name: x for name, x in options.items() if x is not None} | job.options
        options |= {"seed": job.seed, "out": place, "figures": self.figures}
        options |= {job.kind: self._located(given.name), "overwrite": bool(self.replacement)}
        options |= {"property": given.property, "const": given.const, "starts": given.starts}
        options |= {"properties": self._located(given.properties)}
        options |= {"workers": 1} if job.kind == "task" else {}
        try:
            with self._marked(job):
                result = dsmr.train(**options) if job.strategy is None else dsmr.refine(**options)
        except (InputError, OSError) as error:
            return {"error": str(error)}
        return _outcome(result)

    def _marker(self, job: Job) -> _Marker | None:
        file = self.folder / job.folder / JOB_FILE
        try:
            return msgspec.json.decode(file.read_bytes(), type=_Marker) if file.exists() else None
        except msgspec.DecodeError:
            raise foreign_file(file) from None

    @contextmanager
    def _marked(self, job: Job) -> Iterator[None]:
        """A job that is refused leaves the old result with its own marker."""
        result, before = self.folder / job.folder / RESULT_FILE, self._marker(job)
        replaces = content_digest(result) if result.exists() else None
        marker = _Marker(_subject(job), job.options, self._inputs(job), self.replacement, replaces)
        write_file(result.with_name(JOB_FILE), msgspec.json.encode(marker))
        try:
            yield
        except InputError:
            if before:
                write_file(result.with_name(JOB_FILE), msgspec.json.encode(before))
            raise

    def _change(self, job: Job, marker: _Marker) -> str | None:
        place = self.folder / job.folder
        if marker.replaces == content_digest(place / RESULT_FILE):
            return "before an `overwrite=True` that did not end"
        subject = {key: x for key, x in marker.subject.items() if x is not None}
        if (subject, marker.options) != (_subject(job), job.options):
            return "with other settings"
        then = marker.inputs or _stored_inputs(place)
        now = self._inputs(job)
        changed = [key for key in now if then.get(key, now[key]) != now[key]]
        return f"before its {changed[0].partition('_')[0]} changed" if changed else None

    def _inputs(self, job: Job) -> dict[str, str]:
        """Names the content of all that the job reads."""
        if job.label not in self._subjects:
            self._subjects[job.label] = self._subject_inputs(job)
        inputs = self._subjects[job.label]
        if job.strategy is None:
            return inputs
        policy = dsmr.load_policy(self._policy(job), **self._reading(job))
        with suppress(InputError):  # The weights, since a file has the path at which it was made.
            return inputs | {"policy_content": fingerprint(policy.as_network())}
        return inputs | {"policy_content": content_digest(*policy.info.files)}

    def _subject_inputs(self, job: Job) -> dict[str, str]:
        name = self._located(job.subject.name)
        if job.kind == "map":
            track = dsmr.load_map(name)
            return {"map_content": _digest(str(track).encode())}
        if job.kind == "task":
            task = dsmr.load_task(name)
            return {"task_fingerprint": task.fingerprint, "task_code": task.code}
        model, properties = model_files(name, self._located(job.subject.properties))
        listed = {"properties_content": content_digest(properties)} if properties else {}
        return {"model_hash": model_digest(model), **listed}

    def _policy(self, job: Job) -> Any:
        return self.folder / job.after if job.after else self._located(job.subject.policy)

    def _reading(self, job: Job) -> dict[str, Any]:
        reading = {key: job.options.get(key, getattr(job.subject, key)) for key in READING}
        return reading | {"normalization": self._located(reading["normalization"])}

    def _located(self, name: str | None) -> Any:
        return self.base / name if name and (self.base / name).exists() else name


def _outcome(run: Result) -> Outcome:
    """What the tables need of a run."""
    row = {"error": None, "value": run.summary["after"], "seconds": run.record.get("seconds")}
    if not isinstance(run, RunResult):
        return row | {"measure": "violation"}
    region = run.regions.get("region")
    return row | {
        "measure": "goal" if run.is_probability else "reward",
        "estimated": run.value.exact is None,
        "variance": run.means.variance,
        "region": region and region.main.best_known,
        "optimal_value": run.optimal,
        "optimal_variance": region
        and run.optimal
        and statistics.pvariance(x.optimal or 0 for x in run.starts),
        "optimal_region": region and region.optimal,
    }


def _stored_inputs(place: Path) -> dict[str, str]:
    """For a marker without `inputs`: as far as the run's own files name them."""
    settings, record = stored_settings(place), json.loads((place / RESULT_FILE).read_bytes())
    grid = "\n".join(record.get("subject", {}).get("grid", ()))
    weights = settings.get("input") or settings.get("policy_fingerprint")
    found = {"map_content": grid and _digest(grid.encode()), "policy_content": weights}
    return settings | {key: value for key, value in found.items() if value}


def _subject(job: Job) -> dict[str, Any]:
    return {key: x for key, x in msgspec.to_builtins(job.subject).items() if x is not None}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
