"""Prints a result. All that it adds is ASCII, but for the blocks of a coloured heat map."""

import io
import math
import re
from typing import TYPE_CHECKING

import numpy as np
import rich.table
import rich.text
from rich import box
from rich.console import Console

from dsmr_formal.reports import palette
from dsmr_formal.reports.blocks import HeatMaps, Table, Text

if TYPE_CHECKING:
    from dsmr_formal.reports.result import Result

MOST_ROWS = 64


def print_result(result: "Result", console: Console) -> None:
    console.print(inert(result.finding(), "bold"), soft_wrap=True)
    previous: object = None
    for block in result.blocks():
        if isinstance(block, Text):
            if not isinstance(previous, Text):
                console.print()
            console.print(inert(block.text), soft_wrap=True)
        elif isinstance(block, Table):
            _table(block, console)
        elif isinstance(block, HeatMaps) and block.in_terminal:
            _heat_map(block, console)
        else:
            continue
        previous = block


def as_text(result: "Result") -> str:
    text = io.StringIO()
    print_result(result, Console(file=text, width=100, color_system=None, force_jupyter=False))
    return text.getvalue()


def inert(text: str, style: str = "") -> rich.text.Text:
    """Text in which neither markup nor a control character acts."""
    return rich.text.Text(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text), style)


def _table(block: Table, console: Console) -> None:
    table = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for index, name in enumerate(block.header):
        numeric = all(re.match(r"[-+<>\[\d]|inf|$", row[index]) for row in block.rows)
        table.add_column(inert(name), justify="right" if numeric else "left", overflow="fold")
    for row in block.rows:
        table.add_row(*map(inert, row))
    table.padding = (0, 1, 0, 0)
    console.print()
    if block.title:
        console.print(inert(block.title, "bold"))
    console.print(table)


def _heat_map(block: HeatMaps, console: Console) -> None:
    scale = palette.ColourScale.of(block)
    factor = math.ceil(max(len(block.grid[0]) / max(console.width, 1), len(block.grid) / MOST_ROWS))
    # With 16 colours, the lowest values would look like walls.
    colourful = console.color_system in ("256", "truecolor") and not console.no_color
    coloured = colourful and console.encoding == "utf-8"
    for panel in block.panels:
        values, kinds = palette.coarse(block, panel, factor)
        title = block.title if len(block.panels) == 1 else f"{block.title}: {panel}"
        squares = f" (the worst of each {factor} x {factor} cells)" if factor > 1 else ""
        console.print()
        console.print(inert(title + squares, "bold"))
        if coloured:
            colours = palette.painted(scale, values, kinds)
            colours = np.where(colours == palette.WALL_COLOUR, "#3a3a3a", colours)
            for upper, lower in zip(colours[::2], [*colours[1::2], None], strict=False):
                styles = upper if lower is None else upper + " on " + lower
                console.print(rich.text.Text.assemble(*(("▀", str(style)) for style in styles)))
            ramp = scale.colours(np.linspace(scale.low, scale.high, 20))
            legend = rich.text.Text.assemble(
                f"{scale.ends[0]} ",
                *(("█", colour) for colour in ramp),
                f" {scale.ends[1]}   ",
                ("█", palette.GOAL_COLOUR),
                " goal",
            )
            console.print(legend)
        else:
            digits = np.nan_to_num(scale.position(values) * 10).clip(0, 9).astype(int).astype(str)
            plain = np.select([kinds == "g", kinds == "x"], ["G", " "], ".")
            for row in np.where(np.isnan(values), plain, digits):
                console.print(inert("".join(row).rstrip()))
            ends = f"{scale.ends[0]} to {scale.ends[1]}"
            console.print(inert(f"The digits 0 to 9 run from {ends}. G is the goal."))
