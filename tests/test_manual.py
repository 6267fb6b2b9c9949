"""The examples of the README and the manual run, each page in a folder of its own."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from stable_baselines3 import PPO

import dsmr_formal as dsmr
from dsmr_formal.learning.experiments import read_jobs
from dsmr_formal.policies.training_folder import ZOO_HEADER

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.M | re.S)
SET_UP = ("make ", "pip ", "source ", "python benchmarks/")
"""CI itself installs and runs make, and benchmarks are not for a test."""


def budget(line):
    if line.startswith(("train", "refine")):
        on_task = "--steps 2000 --batches 1 --simulations 0 --runs 20 --margin 0.5"
        by_ppo = re.search("--task|zoo/", line) and "archive" not in line
        return on_task if by_ppo else "--batches 1 --episodes 200"
    return "--runs 100" if re.match("check --(task|policy)", line) else ""


def with_interface(file):
    courier = dsmr.load_model("courier", "safe", const="N=1")
    dsmr.check(courier, lambda seen: seen[:, [0, 1, 2, 0]], interface=file)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.stem
)
def test_the_examples_of_a_page_run(run, write, page):
    Path("models").symlink_to(ROOT / "models")
    if re.search("ppo.zip|zoo/", page.read_text()):
        PPO("MlpPolicy", "Acrobot-v1").save("ppo.zip")
        (inner := Path("zoo/ppo/Acrobot-v1_1/Acrobot-v1")).mkdir(parents=True)
        shutil.copy("ppo.zip", f"{inner}.zip")
        (inner / "config.yml").write_text(f"{ZOO_HEADER}\n- - - n_envs\n    - 1\n")
        (inner / "args.yml").write_text(f"{ZOO_HEADER}\n- - - env\n    - Acrobot-v1\n")
    names = {}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, names)
        elif language == "toml":
            other = with_interface if text.startswith("inputs") else dsmr.load_task
            (read_jobs if "strategies" in text else other)(write("example.toml", text))
        for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
            if not line.startswith(SET_UP):
                program, *words = shlex.split(line, comments=True)
                assert program == "dsmr-formal"
                run(f"{shlex.join(words)} {budget(shlex.join(words))}")
