import pytest
from hypothesis import given
from hypothesis import strategies as st

import dsmr_formal as dsmr
from dsmr_formal.racetrack.catalog import map_files
from dsmr_formal.racetrack.map_files import parse_map

ROWS = ("xxxg", "s...", "s.x.", "....")
FORMATS = {
    "dim": "dim: 4 4\nxxxg\ns...\ns.x.\n....\n",
    "comma": "4,4\n###F\nS...\nS.#.\n....\n",
    "spaces": "4\n4\nXXXG\nS   \nS X \n    \n",
    "spaces, stripped": "4\n4\nXXXG\nS\nS X\n\n",
    "bare": "xxxg\ns...\ns.x.\n....",
}


@pytest.mark.parametrize("text", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize(
    "saved",
    [
        str,
        str.swapcase,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n\n" + text + "\n\n",
    ],
)
def test_every_format_gives_the_same_grid(write, text, saved):
    assert dsmr.load_map(write("map.txt", saved(text))).rows == ROWS


@pytest.mark.parametrize("name", ["dim", "comma", "spaces"])
def test_a_title_may_stand_above_the_header(name):
    assert parse_map("My first track\n\n" + FORMATS[name], "map") == ROWS


def test_the_width_comes_before_the_height():
    assert parse_map("3\n2\nS\nXXG\n", "map") == ("s..", "xxg")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dim: 2 3\ns..\n.?g\n", "line 3, column 2: unknown tile '\\?'"),
        ("s..\n.g\n", "line 2, column 3: this row has 2 tiles, but the first row has 3"),
        ("dim: 3 3\ns..\n..g\n", "line 1, column 1: the header says 3 rows, but the grid has 2"),
        ("dim: 2 2\ns..\n..g\n", "line 2, column 3: .* the header on line 1 says 2"),
        ("dim: 1 3\ns..\n", "line 2, column 1: .* no goal"),
        ("xg\n", "no road"),
        ("", "no grid"),
        ("3\n2\n\nS G\n\n", "line 3, column 1: this empty line may or may not be a row"),
        ("dim: 999999 999999\ns.g\n", "at most 2,000"),
        ("3\n3\n\nS G\n\n\nS G\n", "header says 3 rows"),
    ],
)
def test_a_bad_map_is_refused_with_its_place(text, message):
    with pytest.raises(dsmr.InputError, match=message):
        parse_map(text, "map")


@given(st.lists(st.sampled_from([*"xX#.sSgGFi \n\n\t,:?1230ſ", "dim: ", "dim: 2 2\n", "2\n2\n"])))
def test_any_text_is_a_rectangle_with_a_goal_or_a_message(parts):
    try:
        rows = parse_map("".join(parts), "map")
    except dsmr.InputError as error:
        assert ", column " in str(error)
    else:
        assert len(set(map(len, rows))) == 1
        assert {"g"} < set("".join(rows)) <= set("x.sgi")


def test_names():
    assert dsmr.load_map("river").file.endswith("river-deadend-narrow.track")
    assert dsmr.load_map("river/river").file.endswith("/river.track")
    assert dsmr.load_map("diverse/ring").rows != dsmr.load_map("Ring").rows
    assert dsmr.load_map("shortcut-big").noise == 0.1
    assert not any("templates" in file for file in map_files().values())
    with pytest.raises(dsmr.InputError, match="Did you mean barto-big"):
        dsmr.load_map("barto-bg")


def test_a_map_without_marked_cells_has_its_start_line_as_region():
    ring, alley = dsmr.load_map("ring").regions, dsmr.load_map("narrow-alley").regions
    assert (ring["region"] == ring["start_line"]).all()
    assert (alley["region"].sum(), alley["start_line"].sum()) == (11, 3)
