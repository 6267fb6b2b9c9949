"""Opens a stored result."""

import json
from pathlib import Path

from dsmr_formal.errors import InputError
from dsmr_formal.files import RESULT_FILE, PathLike, read_text
from dsmr_formal.policies.loading import POLICY_FILE, load_policy
from dsmr_formal.reports import tasks
from dsmr_formal.reports.check import CheckResult
from dsmr_formal.reports.comparison import Comparison
from dsmr_formal.reports.experiment import ExperimentResult
from dsmr_formal.reports.explanation import ExplanationResult
from dsmr_formal.reports.maps import MapList
from dsmr_formal.reports.optimal import OptimalResult
from dsmr_formal.reports.result import FORMAT, Result
from dsmr_formal.reports.run import RunResult

RESULT_LIMIT_MB = 1024
VIEWS: dict[str, type[Result]] = {
    view.kind: view
    for view in (
        *(CheckResult, OptimalResult, ExplanationResult, Comparison),
        *(RunResult, ExperimentResult, MapList, *tasks.RESULTS),
    )
}


def load_result(source: PathLike) -> Result:
    """The result in a folder that `--out` wrote, or in a file that `--json` printed."""
    path = Path(source).expanduser()
    if path.is_dir():
        if not (path / RESULT_FILE).exists() and (path / "settings.json").exists():
            raise InputError(f"The run in {path} is unfinished. Repeat its command to resume it.")
        path /= RESULT_FILE
    text = read_text(path, "result", RESULT_LIMIT_MB)
    try:
        record = json.loads(text)
        stored_format = record["format"]
        result = VIEWS[record["kind"]](record) if stored_format == FORMAT else None
        if result:
            result.finding()
            result.page_blocks()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is damaged, or is not a result of dsmr-formal.") from None
    if result is None:
        raise InputError(
            f"{path} has result format {stored_format}, and this release reads format {FORMAT}. "
            "Upgrade dsmr-formal."
        )
    policy = path.with_name(POLICY_FILE)
    if path.name == RESULT_FILE and policy.exists():
        if isinstance(result, RunResult | tasks.TaskRun):
            return type(result)(record, policy=load_policy(policy))
        if isinstance(result, OptimalResult) and record.get("policy_file"):
            return OptimalResult(record, lambda: load_policy(policy))
    return result
