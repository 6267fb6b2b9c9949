"""The `out` option of the commands that are not runs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsmr_formal.errors import InputError
from dsmr_formal.files import RESULT_FILE, PathLike, refuse_existing
from dsmr_formal.reports.result import require_figure_formats


def storing(
    out: PathLike | None = None, figures: Sequence[str] = ("png",), overwrite: bool = False
) -> Callable[[Any], Any]:
    """Refuses a taken folder before the work is done. The function then stores its result."""
    require_figure_formats(figures)
    if out is None:
        return lambda result: result
    folder = Path(out).expanduser()
    refuse_existing([folder / RESULT_FILE, folder / "settings.json"], overwrite)

    def store(result: Any) -> Any:
        stale = figures_in(folder) if overwrite else set()
        result.save(folder, figures=figures, overwrite=overwrite)
        for name in stale - set(result.file_names(figures)):
            (folder / name).unlink(missing_ok=True)
        return result

    return store


def figures_in(folder: Path) -> set[str]:
    """The figures of the result in `folder`, which would mislead beside another result."""
    from dsmr_formal.reports.result import FIGURE_FORMATS
    from dsmr_formal.reports.stored import load_result

    with suppress(InputError):
        drawings = load_result(folder).drawings()
        return {f"{name}.{ending}" for name in drawings for ending in FIGURE_FORMATS}
    return set()
