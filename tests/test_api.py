"""The API is what help() and an editor show, and results are typed values."""

import copy
import inspect
import json
import pickle
import pydoc
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import dsmr_formal as dsmr
from dsmr_formal.api.calls import TaskLike
from dsmr_formal.cli import main
from dsmr_formal.files import shipped
from dsmr_formal.reports.palette import ColourScale
from dsmr_formal.tasks.task import shipped_tasks

ROOT = Path(__file__).parents[1]
SMALL = {"runs": 3, "workers": 1}
RESULTS = {
    "check": lambda: dsmr.check("hairpin", lambda x: np.full(len(x), 7), require=0.5),
    "model": lambda: dsmr.repair("courier", property="minutes", const={"N": 1}, batches=1),
    "optimal": lambda: dsmr.optimal("tiny"),
    "explain": lambda: dsmr.explain("hairpin"),
    "compare": lambda: dsmr.compare("tiny", None, dsmr.optimal("tiny").policy),
    "run": lambda: dsmr.refine("tiny", batches=1, episodes=50),
    "task": lambda: dsmr.check("pendulum", **SMALL),
    "falsify": lambda: dsmr.falsify("pendulum", specification="return > 0", simulations=2),
    "task run": lambda: dsmr.train("cartpole", steps=10, **SMALL),
    "maps": lambda: dsmr.maps("tiny"),
}


@pytest.mark.parametrize("name", main.commands)
def test_each_option_of_a_command_is_a_keyword_that_help_shows(name):
    function = getattr(dsmr, name)
    parameters = inspect.signature(function).parameters
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())
    options = {option.name for option in main.commands[name].params} - {"as_json", "arguments"}
    assert options <= parameters.keys()
    shown = pydoc.render_doc(function)
    assert all(option in shown for option in options)
    assert "--" not in shown


def test_mypy_knows_the_keywords_and_the_results(write):
    lines = [
        "import dsmr_formal as dsmr",
        "task: dsmr.Task = dsmr.load_task('pendulum')",
        "a: float = dsmr.check(task, runs=5).violation.high",
        "b: float | None = dsmr.check('ring', noise=0.5).goal.exact",
        "c: dsmr.TaskCheck = dsmr.check('pendulum')",
        "d: dsmr.Policy = dsmr.refine(task, batches=2).policy",
        "e: dsmr.RunResult = dsmr.train('ring', learning_rate=0.1)",
        "f: str = dsmr.__version__",
        "dsmr.check(task, runs=5).goal",
        "dsmr.check('ring', epsilom=0.1)",
        "dsmr.optimal('ring', horizon='9')",
    ]
    command = [sys.executable, "-m", "mypy", write("use.py", "\n".join(lines))]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert set(re.findall(r"use\.py:(\d+): error", printed)) == {"9", "10", "11"}, printed
    assert list(get_args(get_args(TaskLike)[-1])) == shipped_tasks()
    assert dsmr.__version__ == version("dsmr-formal")


def test_a_subject_is_known_by_its_name():
    task = dsmr.load_task("pendulum")
    assert (
        dsmr.check("pendulum", **SMALL)
        == dsmr.check(task, **SMALL)
        == dsmr.check(task="pendulum", **SMALL)
    )
    model = dsmr.load_model("courier", "safe", const={"N": 1})
    assert dsmr.optimal("courier", property="safe", const={"N": 1}) == dsmr.optimal(model)


@pytest.mark.parametrize(
    ("call", "option", "message"),
    [
        (lambda: dsmr.check("tiny", epsilom=0.1), "epsilom", "Did you mean epsilon"),
        (lambda: dsmr.check("tiny", runs=5), "runs", "no option for a map"),
        (lambda: dsmr.check("tiny", max_states=0), "max_states", "whole number"),
        (lambda: dsmr.check("uturn"), "noise", "`noise=0.5`"),
        (
            lambda: dsmr.check(dsmr.load_task("cartpole"), specification="x"),
            "specification",
            "loaded",
        ),
        (lambda: dsmr.optimal("pendulum"), None, "needs a transition table"),
        (lambda: dsmr.falsify(dsmr.load_map("tiny")), None, "a task, not a map"),
        (lambda: dsmr.check(7), None, "not a int"),
    ],
)
def test_an_error_names_its_option_as_a_keyword(call, option, message):
    with pytest.raises(dsmr.InputError, match=message) as raised:
        call()
    assert (raised.value.option, "--" in str(raised.value)) == (option, False)


@pytest.mark.parametrize("make", RESULTS.values(), ids=RESULTS)
def test_a_result_is_a_value(make, write):
    result = make()
    text = result.to_json()
    copies = [pickle.loads(pickle.dumps(result)), copy.deepcopy(result)]
    if result.drawings():
        result.plot()
    assert result.to_json() == text
    assert [*copies, dsmr.load_result(write("r.json", text))] == [result] * 3
    assert list(copies[0].drawings()) == list(result.drawings())
    assert hasattr(copies[0], "policy") == hasattr(result, "policy")
    assert json.loads(text) == result.record
    with pytest.raises(AttributeError):
        result.command = ""


def test_attributes_and_the_summary_agree():
    ring, pendulum = dsmr.check("ring"), dsmr.check("pendulum", **SMALL)
    assert ring.goal.exact == ring.summary["goal"]["exact"] == pytest.approx(0.9449, abs=1e-4)
    assert ring.gap == pytest.approx(ring.optimal - ring.value.exact)
    assert pendulum.violation.high == pendulum.summary["violation"]["high"]
    assert pendulum.mean_return.estimate == pendulum.summary["return"]["estimate"]
    drawn = ring.drawings()
    for left, right in ("goal", "optimum"), ("gap", "crash"):
        assert ColourScale.of(drawn[left]) == ColourScale.of(drawn[right])


def test_a_stored_result_with_a_wrong_type_is_refused(write):
    record = dsmr.check("tiny").to_dict()
    record["summary"]["goal"]["exact"] = "0.9"
    with pytest.raises(dsmr.InputError, match="is damaged"):
        dsmr.load_result(write("r.json", json.dumps(record)))


def test_the_command_of_a_comparison_works_anywhere(run):
    dsmr.optimal("tiny", out="best", figures="none")
    dsmr.check("tiny", out="first", figures="none")
    dsmr.check("tiny", "best", out="second", figures="none")
    for compared in dsmr.compare("tiny", None, "best"), dsmr.compare("first", "second"):
        again = run(f"{shlex.join(shlex.split(compared.command)[1:])} --json").json
        assert again["summary"] == compared.summary


def test_only_a_shipped_policy_is_called_so(tmp_path, monkeypatch):
    shutil.copytree(shipped("models"), tmp_path / "models")
    shutil.copy(shipped("models/policies/pendulum.safetensors"), tmp_path / "mine.safetensors")
    text = 'environment = "Pendulum-v1"\nspecification = "return > 0"\npolicy = "mine.safetensors"'
    (tmp_path / "mine.toml").write_text(text)
    monkeypatch.setattr("dsmr_formal.tasks.task.shipped", tmp_path.joinpath)
    assert (
        "shipped"
        not in dsmr.check(tmp_path / "mine.toml", **SMALL).settings["policy"].split("/")[-1]
    )
    own = dsmr.check(tmp_path / "models/tasks/pendulum.toml", **SMALL)
    assert own.settings["policy"] == "pendulum (shipped)"


def test_a_numpy_number_is_an_option_and_a_switch_is_true_or_false():
    assert dsmr.optimal("tiny", noise=np.float64(0.3)) == dsmr.optimal("tiny", noise=0.3)
    for options in {"simultaneous": "false"}, {"noise": True}:
        with pytest.raises(dsmr.InputError, match="True or False"):
            dsmr.check("tiny", **options)


def test_saving_an_optimum_stores_its_policy(tmp_path):
    dsmr.optimal("tiny").save(tmp_path, figures=())
    assert dsmr.check("tiny", tmp_path).gap == pytest.approx(0, abs=1e-6)


def test_the_command_of_a_comparison_repeats_checks_that_differ(run):
    checks = [dsmr.check("tiny", seed=seed, engine="smc") for seed in (1, 2)]
    compared = dsmr.compare(*checks)
    *steps, last = (step.removeprefix("dsmr-formal") for step in compared.command.split(" && "))
    for step in steps:
        run(step, "--figures", "none")
    assert run(f"{last} --json").json["summary"] == compared.summary
