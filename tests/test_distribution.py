import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    python = [sys.executable, "-m"]
    subprocess.run([*python, "build", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    install = ["pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel]
    subprocess.run([*python, *install], check=True)
    script = (
        "import dsmr_formal as dsmr; from dsmr_formal.files import shipped; "
        "print(shipped('maps')); print(dsmr.check('ring').to_json())"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    maps, record = printed.decode().splitlines()
    assert Path(maps).is_relative_to(tmp_path)
    assert json.loads(record)["summary"]["optimal"] == pytest.approx(0.981778, abs=1e-6)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_is_stored_with_its_outputs(tmp_path, path):
    def draws(notebook):
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        return any("image/png" in str(output.get("data")) for output in outputs)

    notebook = nbformat.read(path, as_version=4)
    assert draws(notebook)
    assert draws(NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute())
