"""experiment."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from dsmr_formal.api.commands import command_line
from dsmr_formal.errors import InputError
from dsmr_formal.files import RESULT_FILE, PathLike, locked, write_file
from dsmr_formal.refinement.experiments import Job, Outcome, read_jobs, run_jobs
from dsmr_formal.reports.experiment import ExperimentResult, run_row
from dsmr_formal.reports.result import require_figure_formats
from dsmr_formal.reports.stored import load_result

JOB_FILE = "job.json"
SET_BY_EXPERIMENT = ("out", "seed", "strategy", "policy", "overwrite", "figures", "on_batch")


def experiment(
    file: PathLike,
    *,
    out: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    figures: Sequence[str] = ("png",),
    overwrite: bool = False,
    on_run: Callable[[dict[str, Any]], None] | None = None,
) -> ExperimentResult:
    """Runs subjects x strategies x seeds. Finished runs are skipped and unfinished ones resumed.

    `out` is by default `runs/` and the file's name. Dask workers must see it under the same path.
    """
    require_figure_formats(figures)
    jobs, base = read_jobs(file), Path(file).expanduser().resolve().parent
    for option in SET_BY_EXPERIMENT:
        if any(option in job.options for job in jobs):
            raise InputError(f"{file} may not set {option} under [train] or [refine].")
    folder = Path(out or Path("runs", Path(file).stem)).expanduser().resolve()

    def announce(job: Job, outcome: Outcome) -> None:
        if on_run:
            on_run({"run": job.folder, "value": outcome.get("value"), "failed": outcome["error"]})

    with locked(folder):
        summary = folder / RESULT_FILE
        if summary.exists() and not overwrite and load_result(folder).kind != "experiment":
            raise InputError(f"{folder} holds another result. Choose another --out.")
        known: dict[str, Outcome] = {}
        for job in jobs:
            place = folder / job.folder
            if overwrite:  # Here and once, so that a job that is sent again resumes.
                for name in (RESULT_FILE, JOB_FILE):
                    (place / name).unlink(missing_ok=True)
            elif (place / RESULT_FILE).exists():
                known[job.folder] = _finished(place, job, known.get(job.after or "", {}))
        run = partial(_run_job, folder, base, list(figures), overwrite)
        outcomes = run_jobs(jobs, run, known, workers, scheduler, announce)
        rows = [
            {"subject": job.label, "strategy": job.strategy, "seed": job.seed, "folder": job.folder}
            | outcomes[job.folder]
            for job in jobs
        ]
        failed = sum(bool(row["error"]) for row in rows)
        record = {"file": str(file), "command": command_line("experiment", str(file), out=out)}
        counts = {"finished": len(rows) - failed, "failed": failed}
        result = ExperimentResult({**record, "summary": counts, "runs": rows})
        result.write(folder, ())
    return result


def _finished(place: Path, job: Job, first: Outcome) -> Outcome:
    marker = place / JOB_FILE
    if (
        first.get("error")
        or not marker.exists()
        or json.loads(marker.read_bytes()) != _identity(job)
    ):
        return {
            "error": "It was finished with other settings. Choose another --out, or --overwrite."
        }
    return {"error": None, **run_row(json.loads((place / RESULT_FILE).read_bytes()))}


def _identity(job: Job) -> Any:
    return msgspec.to_builtins({"subject": job.subject, "options": job.options})


def _run_job(folder: Path, base: Path, figures: list[str], overwrite: bool, job: Job) -> Outcome:
    """Runs on a worker. A file that the job names is looked for beside the experiment's."""
    import dsmr_formal as dsmr

    def located(name: str | None) -> Any:
        return base / name if name and (base / name).exists() else name

    place, given = folder / job.folder, job.subject
    marker = place / JOB_FILE
    if (place / RESULT_FILE).exists():  # A worker died between finishing it and saying so.
        return _finished(place, job, {})
    options: dict[str, Any] = {"noise": given.noise}
    if job.strategy is not None:
        policy = folder / job.after if job.after else located(given.policy)
        options |= {"policy": policy, "strategy": job.strategy}
        options |= {"activation": given.activation, "key": given.key}
    options = {name: value for name, value in options.items() if value is not None} | job.options
    options |= {"seed": job.seed, "out": place, "figures": figures}
    options["overwrite"] = overwrite and not marker.exists()
    try:
        subject: Any = located(given.name)
        if job.kind == "model":
            reading = {"const": given.const or (), "properties": located(given.properties)}
            subject = dsmr.load_model(subject, given.property, starts=given.starts, **reading)
        elif job.kind == "task":
            subject, options["workers"] = dsmr.load_task(subject), 1
        write_file(marker, json.dumps(_identity(job)))
        result = (dsmr.train if job.strategy is None else dsmr.refine)(subject, **options)
    except (InputError, OSError) as error:
        return {"error": str(error)}
    return {"error": None, **run_row(result.record)}
