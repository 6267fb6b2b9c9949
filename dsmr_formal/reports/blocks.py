"""The parts that a result is told in. The terminal, the page and the figures all read these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Number = float | None
Scale = Literal["probability", "loss", "difference", "ratio", "count"]


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class HeatMaps:
    """Panels on one scale. Each has a value, or None, for each of the grid's (row, col) `cells`.

    `name` names the figure's file, and `label` the colour bar. The scale also spans the values
    `beside`, so that a related figure can share it.
    """

    name: str
    title: str
    label: str
    grid: Sequence[str]
    cells: Sequence[Sequence[int]]
    panels: dict[str, Sequence[Number]]
    scale: Scale = "probability"
    in_terminal: bool = False
    beside: Sequence[Number] = ()


@dataclass(frozen=True)
class Picture:
    """Any other figure. `draw` fills an empty one of `size` inches; the terminal leaves it out."""

    name: str
    title: str
    draw: Callable[["Figure"], None]
    size: tuple[float, float] = (6.0, 3.6)


Block = Text | Table | HeatMaps | Picture


def percent(value: Number, digits: int = 2) -> str:
    """A probability as text. Only 0 and 1 themselves read as 0% and 100%."""
    if value is None:
        return "-"
    least = 10.0**-digits
    if 1e-9 < 100 * value < least / 2:
        return f"<{least:.{digits}f}%"
    if 1e-9 < 100 - 100 * value < least / 2:
        return f">{100 - least:.{digits}f}%"
    return f"{100 * value:z.{digits}f}%"


def points(value: Number) -> str:
    """A difference of probabilities, in percentage points."""
    return "-" if value is None else f"{100 * value:z.2f}"


def number(value: Number) -> str:
    return "-" if value is None else f"{value:z.6g}"
