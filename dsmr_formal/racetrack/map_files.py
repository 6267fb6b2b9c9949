"""Reads the map formats in circulation."""

import re
from dataclasses import dataclass
from functools import partial

from dsmr_formal.errors import InputError
from dsmr_formal.racetrack.track import FINISH, INTEREST, ROAD, START, WALL

LONGEST_SIDE = 2_000

# The formats' tiles do not clash, so one table in lower case reads them all.
TILES = {"x": WALL, "#": WALL, ".": ROAD, "s": START, "g": FINISH, "f": FINISH, "i": INTEREST}
NUMBER = r"([0-9]{1,9})"
ONE_LINE_HEADER = re.compile(
    rf"(?:dim\s*:?\s*)?{NUMBER}\s*[\s,;x]\s*{NUMBER}[\s,;]*", re.IGNORECASE
)


@dataclass(frozen=True)
class _Header:
    """`line` counts from 1, and `end` is the index of the line after the header."""

    line: int
    end: int
    rows: int
    cols: int
    space_is_road: bool


def parse_map(text: str, source: str) -> tuple[str, ...]:
    """The rows of a map in the tiles x . s g i. What stands above a header is a title."""
    refusal = partial(_refusal, source)
    lines = text.removesuffix("\n").split("\n")
    header = _find_header(lines)
    numbered = list(enumerate(lines, start=1))[header.end if header else 0 :]
    if header and max(header.rows, header.cols) > LONGEST_SIDE:
        raise refusal(header.line, 1, f"a map has at most {LONGEST_SIDE:,} rows and columns.")
    if header.space_is_road if header else _is_bare_with_spaces(lines):
        numbered = _spaced_rows(numbered, header, source)
    else:
        numbered = [(number, line.rstrip()) for number, line in numbered if line.strip()]
    if not numbered:
        raise refusal(len(lines), 1, "there is no grid.")
    width = header.cols if header else len(numbered[0][1])
    if max(len(numbered), width) > LONGEST_SIDE:
        raise refusal(numbered[0][0], 1, f"a map has at most {LONGEST_SIDE:,} rows and columns.")

    for number, line in numbered:
        if unknown := re.search(f"[^{''.join(TILES)}]", line, re.IGNORECASE | re.ASCII):
            raise refusal(
                number,
                unknown.start() + 1,
                f"unknown tile {unknown.group()!r}. The tiles are x or # (wall), . (road), "
                "s (start line), g or F (goal) and i (region of interest).",
            )
        if len(line) != width:
            norm = f"the header on line {header.line} says" if header else "the first row has"
            cause = f"this row has {len(line)} tiles, but {norm} {width}."
            raise refusal(number, min(len(line), width) + 1, cause)
    if header and len(numbered) != header.rows:
        cause = f"the header says {header.rows} rows, but the grid has {len(numbered)}."
        raise refusal(header.line, 1, cause)

    rows = tuple(line.lower().translate(str.maketrans(TILES)) for _, line in numbered)
    used = set("".join(rows))
    if FINISH not in used:
        raise refusal(numbered[0][0], 1, "the grid that begins here has no goal (g or F).")
    if used <= {WALL, FINISH}:
        raise refusal(numbered[0][0], 1, "the grid that begins here has no road.")
    return rows


def _find_header(lines: list[str]) -> _Header | None:
    filled = [(index, line.strip()) for index, line in enumerate(lines) if line.strip()]
    for (index, line), (next_index, following) in zip(filled, [*filled[1:], (0, "")], strict=False):
        if match := ONE_LINE_HEADER.fullmatch(line):
            return _Header(index + 1, index + 1, int(match[1]), int(match[2]), False)
        if re.fullmatch(NUMBER, line) and re.fullmatch(NUMBER, following):
            return _Header(index + 1, next_index + 1, int(following), int(line), True)
    return None


def _is_bare_with_spaces(lines: list[str]) -> bool:
    text = "\n".join(lines)
    return " " in text and ROAD not in text and "X" in text


def _spaced_rows(
    numbered: list[tuple[int, str]], header: _Header | None, source: str
) -> list[tuple[int, str]]:
    """Rows in which a space is road, with the trailing ones that an editor took put back.

    An empty line may be such a row. The header's height tells how many are.
    """
    width = header.cols if header else max(len(line) for _, line in numbered)
    filled = [i for i, (_, line) in enumerate(numbered) if line.strip() or len(line) == width]
    kept = numbered[filled[0] : filled[-1] + 1] if filled else []
    if header and len(filled) == header.rows:
        kept = [numbered[index] for index in filled]
    elif header and 0 < len(kept) < header.rows:
        if filled[0] > 0 and filled[-1] + 1 < len(numbered) > header.rows:
            cause = (
                "this empty line may or may not be a row of road. Delete the lines that are not."
            )
            raise _refusal(source, numbered[0][0], 1, cause)
        kept = numbered[: header.rows] if filled[0] == 0 else numbered[-header.rows :]
    if max(len(kept), width) > LONGEST_SIDE:
        return kept
    return [(number, line.rstrip().ljust(width).replace(" ", ROAD)) for number, line in kept]


def _refusal(source: str, line: int, column: int, cause: str) -> InputError:
    return InputError(f"{source}, line {line}, column {column}: {cause}")
