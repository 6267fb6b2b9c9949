"""Logs a run's batches for TensorBoard."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from dsmr_formal.errors import InputError
from dsmr_formal.files import PathLike
from dsmr_formal.learning.runs import OnBatch, Row

FOLDER = "tensorboard"


def require_tensorboard(out: PathLike | None) -> None:
    if out is None:
        raise InputError("`tensorboard` writes into the run's folder. Add `out`.")
    if find_spec("tensorboard") is None:
        raise InputError("`tensorboard` needs an extra: pip install 'dsmr-formal[tensorboard]'")


@contextmanager
def logging_batches(folder: Path, then: OnBatch | None) -> Iterator[OnBatch]:
    """Each number of a row is a scalar, at the batch as its step."""
    from torch.utils.tensorboard.writer import SummaryWriter

    writers: list[SummaryWriter] = []

    def log(row: Row) -> None:
        if not writers:  # TensorBoard drops what a replaced run logged from this batch on.
            writers.append(SummaryWriter(str(folder / FOLDER), purge_step=row["batch"]))
        for name, value in row.items():
            if name != "batch" and isinstance(value, int | float):
                writers[0].add_scalar(name, value, row["batch"])
        writers[0].flush()
        if then:
            then(row)

    try:
        yield log
    finally:
        for writer in writers:
            writer.close()
