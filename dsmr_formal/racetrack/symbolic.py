"""A map as formulas over position and velocity, which the PRISM and JANI writers print.

A move always happens in full, even through a wall. Whether the run has ended is a property of
the state that follows: it looks back along the move. So the path is written once, not for each
action, and a model checker traces it once for each state.

An expression is a number, a truth value, a name, or a tuple of an operator and its operands.
"""

import re
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from typing import Any

from dsmr_formal.racetrack.dynamics import ACCELERATIONS, ACTIONS, IDLE
from dsmr_formal.racetrack.track import FINISH, INTEREST, ROAD, START, Track

Expression = Any
Update = list[tuple[str, Expression]]


@dataclass(frozen=True)
class SymbolicMap:
    """`tiles` are predicates of the cell `r`, `c`, which ("call", name, r, c) applies.

    `variables` have their least, greatest and first value. `formulas` come in the order of
    definition, and include `running`. Each action has its updates with their probabilities.
    """

    longest_move: int
    constants: dict[str, float]
    variables: dict[str, tuple[int, int, Expression]]
    tiles: dict[str, Expression]
    formulas: dict[str, Expression]
    actions: dict[str, list[tuple[Expression, Update]]]
    labels: dict[str, Expression]

    def applied(self, tile: str, row: str, col: str) -> Expression:
        def put_in(part: Expression) -> Expression:
            if isinstance(part, tuple):
                return tuple(map(put_in, part))
            return {"r": row, "c": col}.get(part, part)

        return put_in(self.tiles[tile])


def symbolic_map(track: Track, noise: float) -> SymbolicMap:
    sides = {"row": len(track.rows), "col": len(track.rows[0])}
    # Speed v takes a run-up of 1 + 2 + ... + v cells, and the last move may leave the map.
    fastest = {
        axis: next(v for v in range(side + 1) if v * (v + 1) // 2 >= side)
        for axis, side in sides.items()
    }
    variables: dict[str, tuple[int, int, Expression]] = {
        axis: (-fastest[axis], side - 1 + fastest[axis], f"start_{axis}")
        for axis, side in sides.items()
    }
    variables |= {f"v_{axis}": (-fastest[axis], fastest[axis], 0) for axis in sides}

    speeds = [("max", f"v_{axis}", ("-", 0, f"v_{axis}")) for axis in sides]
    formulas: dict[str, Expression] = {"steps": ("max", 1, ("max", *speeds))}
    longest = max(fastest.values())
    for i in range(1, longest + 1):
        for axis in sides:
            offset = ("floor", ("+", ("/", ("*", i, f"v_{axis}"), "steps"), 0.5))
            formulas[f"{axis}_{i}"] = ("+", ("-", axis, f"v_{axis}"), offset)
        for tile in ("road", "goal"):
            formulas[f"{tile}_{i}"] = ("call", f"is_{tile}", f"row_{i}", f"col_{i}")
    running: Expression = f"road_{longest}"
    arrived: Expression = f"goal_{longest}"
    for i in range(longest - 1, 0, -1):
        further = ("<", i, "steps")
        running = ("ite", f"road_{i}", ("ite", further, running, True), False)
        arrived = ("ite", f"road_{i}", ("ite", further, arrived, False), f"goal_{i}")
    formulas |= {"running": running, "arrived": arrived}

    def update(action: int) -> Update:
        changes = dict(zip(sides, ACCELERATIONS[action].tolist(), strict=True))
        speed = {axis: _plus(f"v_{axis}", change) for axis, change in changes.items()}
        moved = [(axis, _plus(("+", axis, f"v_{axis}"), changes[axis])) for axis in sides]
        return moved + [(f"v_{axis}", speed[axis]) for axis in sides if changes[axis]]

    actions: dict[str, list[tuple[Expression, Update]]] = {
        name: [(("-", 1, "noise"), update(action)), ("noise", update(IDLE))]
        for action, name in enumerate(ACTIONS)
    }
    actions[ACTIONS[IDLE]] = [(1, update(IDLE))]
    row, col = track.cells[track.first_start].tolist()
    return SymbolicMap(
        longest,
        {"noise": float(noise), "start_row": row, "start_col": col},
        variables,
        {"is_road": _covers(track, ROAD + START + INTEREST), "is_goal": _covers(track, FINISH)},
        formulas,
        actions,
        {"goal": "arrived", "crashed": ("ite", "running", False, ("!", "arrived"))},
    )


def _plus(expression: Expression, change: int) -> Expression:
    return ("+" if change > 0 else "-", expression, 1) if change else expression


def _covers(track: Track, kinds: str) -> Expression:
    """A binary search for the band of equal rows, and then a test of the column."""

    def spans(row: str) -> Expression:
        tests: list[Expression] = [
            ("=", "c", span.start())
            if len(span[0]) == 1
            else ("&", ("<=", span.start(), "c"), ("<", "c", span.end()))
            for span in re.finditer(f"[{re.escape(kinds)}]+", row)
        ]
        return reduce(lambda left, right: ("|", left, right), tests) if tests else False

    numbered = enumerate([False, *map(spans, track.rows), False], start=-1)
    bands = [next(band) for _, band in groupby(numbered, key=lambda entry: entry[1])]

    def search(bands: list[tuple[int, Expression]]) -> Expression:
        if len(bands) == 1:
            return bands[0][1]
        half = len(bands) // 2
        return ("ite", ("<", "r", bands[half][0]), search(bands[:half]), search(bands[half:]))

    return search(bands)
