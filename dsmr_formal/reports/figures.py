"""Draws blocks with matplotlib."""

import io
import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from dsmr_formal.reports import palette
from dsmr_formal.reports.blocks import HeatMaps, Picture

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=palette.LINES),
    "legend.frameon": False,
    "text.parse_math": False,  # A $ in a file's name stays a $.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "dsmr-formal",
}
DPI = 200


class SelfDrawingFigure(Figure):
    """Shows in a notebook without pyplot."""

    def _repr_png_(self) -> bytes:
        return encode(self, "png", dpi=100)


def draw(block: HeatMaps | Picture) -> Figure:
    with matplotlib.rc_context(STYLE):
        if isinstance(block, HeatMaps):
            return _heat_maps(block)
        figure = SelfDrawingFigure(block.size, layout="constrained")
        figure.suptitle(block.title)
        block.draw(figure)
        return figure


def encode(figure: Figure, ending: str, dpi: int = DPI) -> bytes:
    content = io.BytesIO()
    options: dict[str, Any] = {"pil_kwargs": {"compress_level": 3}} if ending == "png" else {}
    with matplotlib.rc_context(STYLE):
        figure.savefig(content, format=ending, dpi=dpi, **options)
    return content.getvalue()


def draw_track(axes: Axes, grid: Sequence[str]) -> None:
    """Road, walls and goals, with a row and a column as the coordinates."""
    tiles = np.array([list(row) for row in grid])
    colours = ListedColormap([palette.EMPTY_COLOUR, palette.WALL_COLOUR, palette.GOAL_COLOUR])
    kinds = (tiles == "x") + 2 * (tiles == "g")
    axes.imshow(kinds, cmap=colours, vmin=0, vmax=2, interpolation="none")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.tick_params(labelsize=7, length=2)
    axes.spines[:].set_visible(False)


def _heat_maps(block: HeatMaps) -> Figure:
    count, aspect = len(block.panels), len(block.grid) / len(block.grid[0])
    columns = 2 if count == 4 or (count > 4 and aspect < 0.6) else min(count, 3)
    rows = math.ceil(count / columns)
    # Placed by hand, in inches, because a layout engine takes as long as the drawing.
    width = min(4.6, 8.4 / columns, 4.2 / aspect)
    across, down = width + 0.35, width * aspect + (0.5 if count > 1 else 0.3)
    size = (max(4.6, columns * across + 1.3), max(2.0, rows * down + 0.4))
    left, top = (size[0] - columns * across - 1.3) / 2, (size[1] + rows * down - 0.4) / 2
    figure = SelfDrawingFigure(size)
    figure.set_layout_engine("none")
    figure.suptitle(block.title, y=1 - 0.1 / size[1])

    def place(x: float, y: float, wide: float, high: float) -> Axes:
        return figure.add_axes((x / size[0], y / size[1], wide / size[0], high / size[1]))

    scale = palette.ColourScale.of(block)
    ramp = LinearSegmentedColormap.from_list("ramp", scale.ramp)
    norm = PowerNorm(scale.power, scale.low, scale.high)
    for index, panel in enumerate(block.panels):
        row, column = divmod(index, columns)
        corner = left + column * across + 0.35, top - (row + 1) * down + 0.3
        axes = place(*corner, width, width * aspect)
        draw_track(axes, block.grid)
        values = np.ma.masked_invalid(palette.layer(block, panel))
        image = axes.imshow(values, cmap=ramp, norm=norm, interpolation="none")
        room = int(14 * across)
        name = panel if len(panel) <= room else "…" + panel[1 - room :]
        axes.set_title(name if count > 1 else "", y=1, pad=3)
    below, above = scale.open_ends
    bar = figure.colorbar(
        image,
        cax=place(left + columns * across + 0.2, 0.3, 0.16, size[1] - 0.8),
        label=block.label,
        extend=("neither", "min", "max", "both")[below + 2 * above],
    )
    bar.ax.yaxis.set_major_formatter(lambda value, _: scale.text(value))
    bar.ax.tick_params(labelsize=8)
    if scale.power != 1:
        bar.set_ticks([float(f"{scale.high * part**2:.1g}") for part in (0, 0.2, 0.4, 0.6, 0.8)])
    bar.outline.set_visible(False)
    return figure
