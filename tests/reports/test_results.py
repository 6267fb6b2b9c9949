import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

import dsmr_formal as dsmr
from dsmr_formal.reports.blocks import HeatMaps
from dsmr_formal.reports.palette import ColourScale, coarse
from dsmr_formal.reports.terminal import print_result

SAMPLES = Path(__file__).parents[1] / "samples" / "format-1"


def down(features):
    return np.full(len(features), 5)


def right(features):
    return np.full(len(features), 7)


def test_a_check_stores_its_table_and_figures(tmp_path):
    result = dsmr.check("hairpin", out=tmp_path, figures=("png", "svg", "pdf"))
    for name in ("goal", "crash", "optimum", "gap", "speed", "histogram"):
        for ending, mark in (("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")):
            assert (tmp_path / f"{name}.{ending}").read_bytes().startswith(mark)
    rows = list(csv.DictReader((tmp_path / "starts.csv").read_text().splitlines()))
    assert [float(row["goal_exact"]) for row in rows] == result.values()
    assert dsmr.load_result(tmp_path).to_dict() == result.to_dict()
    with pytest.raises(dsmr.InputError, match="`overwrite"):
        dsmr.check("hairpin", out=tmp_path)
    dsmr.check("hairpin", optimal=False, out=tmp_path, overwrite=True)
    assert not list(tmp_path.glob("gap.*"))


def test_a_heat_map_puts_each_value_in_its_cell():
    result = dsmr.check("tiny", down)
    drawn = result.plot().axes[0].images[1].get_array().filled(-1)
    assert drawn.tolist() == [[0, 0, 1], [-1, -1, 1], [-1, -1, -1]]
    assert list(result.worst(2).col) == [0, 1]
    assert "009\n  9\n  G" in str(result)
    assert "data:image/png" in result._repr_html_()


def test_a_shrunk_heat_map_keeps_the_worst_cell():
    cells = [[row, col] for row in range(3) for col in range(3)]
    block = HeatMaps("", "", "", ["..."] * 3, cells, {"": [1, 1, 1, 1, 0.2, 1, 1, 1, 0.5]})
    assert coarse(block, "", 2)[0].tolist() == [[0.2, 1], [1, 0.5]]


def test_one_outlier_does_not_wash_out_the_scale():
    def scale(values):
        return ColourScale.of(HeatMaps("", "", "", [], [], {"": values}))

    assert scale([0, *np.linspace(0.8, 1, 500)]).ends == ("<=80%", "100%")
    assert scale([0, 0.9, 1]).ends == ("0%", "100%")


def test_a_colour_terminal_gets_blocks():
    console = Console(file=io.StringIO(), color_system="truecolor", no_color=False)
    print_result(dsmr.check("tiny", down), console)
    assert "\x1b[38;2;68;1;84;48;2;58;58;58m▀" in console.file.getvalue()


def test_a_comparison_says_who_wins_where(write):
    corner = write("corner.track", "x.\n.g")
    result = dsmr.compare(corner, down, right, noise=0.2, names=["down", "right"])
    assert [each.winner for each in result.starts] == ["down", "right"]
    (pair,) = result.record["pairs"]
    assert pair["differences"] == [-1, 1]
    assert (pair["significant"], pair["significant_starts"]) == (False, [True, True])
    figure = result.plot()
    assert len({image.get_clim() for axes in figure.axes for image in axes.images[1:]}) == 1


def test_chance_is_not_called_significant_and_a_gain_is():
    checks = [dsmr.check("fork", seed=seed, engine="smc") for seed in range(3)]
    pairs = dsmr.compare(*checks).record["pairs"]
    assert not any(pair["significant"] or any(pair["significant_starts"]) for pair in pairs)
    best = dsmr.check("fork", dsmr.optimal("fork").policy)
    assert dsmr.compare(checks[0], best).record["pairs"][0]["significant"]
    with pytest.raises(dsmr.InputError, match="differ in their noise"):
        dsmr.compare(best, dsmr.check("fork", noise=0.1))


def test_names_stay_text(tmp_path):
    names = ["=1+1", "<script>alert(1)</script> [red] $\\frac$ \x1b[2J"]
    result = dsmr.compare(
        "tiny", down, dsmr.optimal("tiny").policy, names=names[::-1], out=tmp_path
    )
    cells = [
        cell
        for row in csv.reader((tmp_path / "starts.csv").read_text().splitlines())
        for cell in row
    ]
    assert "'=1+1" in cells
    assert not any(cell.startswith("=") for cell in cells)
    assert "<script>alert" not in dsmr.report(tmp_path).read_text() + result._repr_html_()
    assert "[red]" in str(result)
    assert "\x1b" not in str(result)


@pytest.mark.parametrize(
    "kind", ["check", "optimal", "explanation", "comparison", "run", "experiment"]
)
def test_a_result_of_format_1_opens(tmp_path, kind):
    result = dsmr.load_result(SAMPLES / kind)
    assert result.kind == kind
    assert "90.00" in str(result)
    assert len(result.table())
    assert result.finding() in dsmr.report(result, tmp_path).read_text().replace("&#39;", "'")


@pytest.mark.parametrize("kind", ["optimal", "run"])
def test_a_policy_of_format_1_opens(kind):
    policy = dsmr.load_result(SAMPLES / kind).policy
    assert dsmr.check("tiny", policy).values() == pytest.approx([0.8, 0.8, 1, 1])


def test_an_unfinished_run_of_format_1_resumes(tmp_path):
    shutil.copytree(SAMPLES / "unfinished", tmp_path / "run")
    rows = []
    options = {"episodes": 100, "batches": 2, "figures": (), "on_batch": rows.append}
    dsmr.refine("tiny", SAMPLES / "run", out=tmp_path / "run", **options)
    assert [row["batch"] for row in rows] == [2]


def test_an_unfinished_dqn_of_format_1_resumes_with_its_weights(tmp_path):
    shutil.copytree(SAMPLES / "unfinished-dqn", tmp_path / "run")
    stored, rows = dsmr.load_policy(tmp_path / "run/last.safetensors"), []
    options = {"episodes": 150, "batches": 4, "figures": (), "on_batch": rows.append}
    dsmr.train("tiny", preset="thesis", out=tmp_path / "run", **options)
    assert [row["batch"] for row in rows] == [3, 4]
    resumed = dsmr.load_policy(tmp_path / "run/last.safetensors")
    for old, new in zip(stored.weights, resumed.weights, strict=True):
        assert 0 < abs(new - old).max() < 0.03


def test_a_damaged_or_later_result_gets_a_message(write):
    text = (SAMPLES / "check" / "result.json").read_text()
    for content, message in (
        (text[:100], "damaged"),
        ("[]", "damaged"),
        (text.replace('"starts": [', '"ends": ['), "damaged"),
        (text.replace('"format": 1', '"format": 2'), "Upgrade"),
    ):
        with pytest.raises(dsmr.InputError, match=message):
            dsmr.load_result(write("result.json", content))
