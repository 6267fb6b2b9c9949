"""The `out` option: where a result is stored, and what it replaces."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsmr_formal.errors import InputError
from dsmr_formal.files import RESULT_FILE, PathLike, refuse_existing
from dsmr_formal.reports.result import require_figure_formats

if TYPE_CHECKING:
    from dsmr_formal.refinement.runs import Run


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
        stale = _figures_in(folder) if overwrite else set()
        result.save(folder, figures=figures, overwrite=overwrite)
        for name in stale - set(result.file_names(figures)):
            (folder / name).unlink(missing_ok=True)
        return result

    return store


@contextmanager
def stored_run(
    out: PathLike | None, settings: Mapping[str, Any], overwrite: bool
) -> Iterator["Run"]:
    """Opens a run, and removes the figures of the result that it replaces."""
    from dsmr_formal.refinement.runs import open_run

    stale = _figures_in(Path(out).expanduser()) if out and overwrite else ()
    with open_run(out, settings, overwrite) as run:
        for name in stale:
            Path(run.folder or "", name).unlink(missing_ok=True)
        yield run


def _figures_in(folder: Path) -> set[str]:
    """The figures of the result in `folder`, which would mislead beside another result."""
    from dsmr_formal.reports.result import FIGURE_FORMATS
    from dsmr_formal.reports.stored import load_result

    with suppress(InputError):
        drawings = load_result(folder).drawings()
        return {f"{name}.{ending}" for name in drawings for ending in FIGURE_FORMATS}
    return set()
