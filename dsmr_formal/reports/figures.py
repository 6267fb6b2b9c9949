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
        axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axes.tick_params(labelsize=7, length=2)
    axes.spines[:].set_visible(False)


def _heat_maps(block: HeatMaps) -> Figure:
    count, aspect = len(block.panels), len(block.grid) / len(block.grid[0])
    columns = 2 if count == 4 or (count > 4 and aspect < 0.6) else min(count, 3)
    rows = math.ceil(count / columns)
    width = min(4.6, 8.4 / columns, 4.2 / aspect)
    size = (max(4.6, columns * (width + 0.2) + 1.1), max(2.2, rows * (width * aspect + 0.4) + 0.5))
    figure = SelfDrawingFigure(size, layout="compressed")
    figure.suptitle(block.title)
    scale = palette.ColourScale.of(block)
    ramp = LinearSegmentedColormap.from_list("ramp", scale.ramp)
    norm = PowerNorm(scale.power, scale.low, scale.high)
    for index, panel in enumerate(block.panels, start=1):
        axes = figure.add_subplot(rows, columns, index)
        draw_track(axes, block.grid)
        values = np.ma.masked_invalid(palette.layer(block, panel))
        image = axes.imshow(values, cmap=ramp, norm=norm, interpolation="none")
        if count > 1:
            axes.set_title(panel)
    below, above = scale.open_ends
    extend = ("neither", "min", "max", "both")[below + 2 * above]
    bar = figure.colorbar(image, ax=figure.axes, label=block.label, aspect=20 * rows, extend=extend)
    bar.ax.yaxis.set_major_formatter(lambda value, _: scale.text(value))
    if scale.power != 1:
        bar.set_ticks([float(f"{scale.high * part**2:.1g}") for part in (0, 0.2, 0.4, 0.6, 0.8)])
    bar.outline.set_visible(False)
    return figure
