"""report."""

from pathlib import Path

from dsmr_formal.files import PathLike, refuse_existing, write_file
from dsmr_formal.reports.page import page
from dsmr_formal.reports.result import Result
from dsmr_formal.reports.stored import load_result

PAGE_FILE = "report.html"


def report(
    result: Result | PathLike, out: PathLike | None = None, *, overwrite: bool = False
) -> Path:
    """Writes one self-contained HTML page for a result, or for the folder that holds one.

    `out` is an `.html` file or a folder. By default it is the result's folder, or the current one.
    """
    path = page_path(out, None if isinstance(result, Result) else result, overwrite)
    write_file(path, page(result if isinstance(result, Result) else load_result(result)))
    return path


def page_path(out: PathLike | None, source: PathLike | None, overwrite: bool) -> Path:
    if out is None and source is not None and Path(source).expanduser().is_dir():
        out = source
    path = Path(out or ".").expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        path /= PAGE_FILE
    refuse_existing([path], overwrite)
    return path
