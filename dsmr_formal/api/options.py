"""The options of every command. This module loads no heavy library, so that `--help` is quick."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypedDict

from dsmr_formal.api.declaring import Option
from dsmr_formal.errors import InputError
from dsmr_formal.files import PathLike

FILE, NAME, TEXT = "FILE", "NAME", "TEXT"
Progress = Callable[[dict[str, Any]], None] | None


def _loading(help: str, on: str, metavar: str | None = None, repeats: bool = False) -> Option:
    return Option(help, on=on, loads=True, recorded=False, metavar=metavar, repeats=repeats)


def _unrecorded(help: str, default: Any = None, **more: Any) -> Option:
    return Option(help, default, recorded=False, **more)


def _number_or_text(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def _cell(text: str) -> list[int]:
    with suppress(ValueError):
        return [int(part) for part in text.strip("()[]").split(",")]
    raise InputError(f"`cell` takes ROW,COL, not {text!r}.")


class _World(TypedDict, total=False):
    map: PathLike
    model: PathLike
    noise: Annotated[float | None, _loading("The chance that an acceleration fails.", "map")]
    const: Annotated[
        Mapping[str, Any] | Sequence[str],
        _loading("A constant of the model. Repeatable.", "model", "K=V", repeats=True),
    ]
    property: Annotated[
        str | Sequence[str] | None,
        _unrecorded("In PRISM syntax, or by its name.", on="world", metavar=TEXT, repeats=True),
    ]
    properties: Annotated[
        PathLike | None, _unrecorded("A file of named properties.", on="world", metavar=FILE)
    ]
    starts: Annotated[
        str | None, _loading("Start in the states where this holds.", "model", "EXPR")
    ]
    max_states: Annotated[
        int | None, _loading("The limit on a chain, a whole world or a part.", "world")
    ]
    horizon: Annotated[int | None, _unrecorded("Cut runs after this many steps.", on="world")]
    clock: Annotated[bool, _unrecorded("The policy sees the steps left.", False, on="world")]


class _Rules(TypedDict, total=False):
    specification: Annotated[
        str | Mapping[str, str] | None, _loading("What each episode must meet.", "task", TEXT)
    ]

    max_steps: Annotated[int | None, _loading("The step limit of an episode.", "task")]


class _Task(_Rules, total=False):
    task: PathLike


class _Reading(TypedDict, total=False):
    activation: Annotated[str | None, _unrecorded("That of a state dict: relu, tanh, ...")]
    key: Annotated[str | None, _unrecorded("The network to take from a checkpoint with several.")]
    normalization: Annotated[
        object, _unrecorded("The statistics that VecNormalize saved.", metavar="FILE|none")
    ]
    interface: Annotated[
        PathLike | Mapping[str, Any] | None,
        _unrecorded("A TOML file of the policy's inputs and actions.", on="world", metavar=FILE),
    ]
    transfer: Annotated[bool, _unrecorded("Allow a policy that was trained elsewhere.", False)]


class _TaskReading(_Reading, total=False):
    action_mode: Annotated[
        str | None,
        _unrecorded("A continuous output: direct, tanh or unit.", on="task", metavar=NAME),
    ]


class _Acting(TypedDict, total=False):
    sample: Annotated[bool, _unrecorded("Draw from the policy's own distribution.", False)]
    exploration: Annotated[
        float | None, _unrecorded("Act at random with this chance.", metavar="EPS")
    ]


class _Policies(TypedDict, total=False):
    policy: Annotated[
        Sequence[object],
        _unrecorded("A policy. Give it once for each.", metavar=FILE, repeats=True),
    ]


class _Seed(TypedDict, total=False):
    seed: Annotated[int, Option("The same seed gives the same result.", 0)]


class _Workers(TypedDict, total=False):
    workers: Annotated[int | None, _unrecorded("Local processes. Default: one a core.", on="task")]
    scheduler: Annotated[
        str | None, _unrecorded("A Dask scheduler to use.", on="task", metavar="ADDRESS")
    ]


class _Overwrite(TypedDict, total=False):
    overwrite: Annotated[bool, _unrecorded("Replace an existing result.", False)]


class _Output(_Overwrite, total=False):
    out: Annotated[PathLike | None, _unrecorded("Write the result to this folder.", metavar="DIR")]
    figures: Annotated[Sequence[str], _unrecorded("png,svg,pdf or none.", "png", metavar="LIST")]


class _Statistics(_Seed, total=False):
    epsilon: Annotated[float, Option("Half the width of an interval.", 0.01, task_default=0.05)]
    confidence: Annotated[float, Option("The confidence level.", 0.95)]
    bound: Annotated[str, Option("hoeffding or clopper-pearson.", "hoeffding", metavar=NAME)]
    simultaneous: Annotated[bool, Option("Make the intervals hold all at once.", False)]
    engine: Annotated[
        str, Option("smc simulates, exact solves, all does both.", "all", "world", metavar=NAME)
    ]
    optimal: Annotated[
        bool,
        Option("Whether to solve the whole MDP for its optimum.", True, "world", flag="no_optimal"),
    ]


class _Require(TypedDict, total=False):
    require: Annotated[
        float | str | None,
        Option("A bound to decide: '>=0.9', '<=0.1'.", metavar="BOUND", parse=_number_or_text),
    ]


class _Episodes(_Workers, total=False):
    runs: Annotated[int | None, Option("This many episodes, in place of `epsilon`.", on="task")]
    default_resets: Annotated[bool, Option("Leave the parameters alone.", False, "task")]


class _Seconds(TypedDict, total=False):
    seconds: Annotated[
        float | None,
        Option("Bound the optimum from a part of the world, for this long.", on="world"),
    ]


class CheckOptions(
    _World, _Task, _Seconds, _Acting, _TaskReading, _Statistics, _Require, _Episodes, _Output
):
    """Estimate, exact value, optimum and gap of a policy."""


class OptimalOptions(_World, _Task, _Seconds, _Output):
    """The best that any policy can do. `out` stores that policy."""


class ExplainOptions(_World, _Task, _Acting, _Reading, _Output, total=False):
    """The decisions and traps that cost a policy its gap."""

    cell: Annotated[
        Sequence[int] | None,
        Option("Explain this start, not the mean.", metavar="ROW,COL", parse=_cell),
    ]
    top: Annotated[int, Option("List this many decisions.", 10)]


class CompareOptions(_World, _Acting, _Policies, _Reading, _Statistics, _Output, total=False):
    """Two or more policies side by side with the optimum.

    Give a subject and `policy` for each, or the folders of stored results.
    """

    names: Annotated[
        Sequence[str] | None, Option("A name for each policy.", flag="name", repeats=True)
    ]


class _Running(_Seed, _Output, total=False):
    seconds: Annotated[float | None, Option("Stop after the batch that passes this time.")]
    device: Annotated[str, _unrecorded("Where torch trains, such as cuda.", "cpu")]
    tensorboard: Annotated[bool, _unrecorded("Log the batches for TensorBoard, in `out`.", False)]
    on_batch: Progress


class _Batches(TypedDict, total=False):
    batches: Annotated[int | None, Option("Stop after this many batches.")]


class _Learning(_Workers, total=False):
    until: Annotated[
        float | None, Option("Stop once every start has this probability.", on="world")
    ]
    preset: Annotated[
        str, Option("default, or thesis for its DQN.", "default", "world", metavar=NAME)
    ]
    analysis: Annotated[str, Option("What steers a batch: smc or exact.", on="world", metavar=NAME)]
    episodes: Annotated[int, Option("Episodes in a batch.", on="world")]
    episode_length: Annotated[int, Option("Steps in an episode. Default: the horizon.", on="world")]
    discount: Annotated[float, Option("The discount factor.", on="world")]
    goal_reward: Annotated[float, Option("The reward at the goal.", on="world")]
    crash_reward: Annotated[float, Option("The reward for a crash.", on="world")]
    standstill_reward: Annotated[
        float, Option("The reward for a step that changes nothing.", on="world")
    ]
    loop_guard: Annotated[
        str, Option("none, close, reenter or position.", on="world", metavar=NAME)
    ]
    buffer: Annotated[int, Option("The most steps that the replay buffer keeps.", on="world")]
    learning_rate: Annotated[float, Option("The network's step size.", on="world")]
    runs: Annotated[int, Option("Fresh episodes that measure the result.", 400, "task")]


class TrainOptions(_World, _Task, _Learning, _Running, total=False):
    """Learn a first policy."""

    batches: Annotated[int | None, Option("Stop after this many batches.", on="world")]
    strategy: Annotated[
        str | None, Option("As in refine. Default: archive, but on a map default.", on="world")
    ]
    steps: Annotated[int, Option("Environment steps of PPO.", 500_000, "task")]


class RefineOptions(_World, _Task, _TaskReading, _Learning, _Batches, _Running, total=False):
    """Improve a policy from experience, steered by checks or counterexamples."""

    strategy: Annotated[
        str,
        Option("How it is steered: gap, archive, ...", "default", task_default="counterexample"),
    ]
    steps: Annotated[int, Option("Environment steps of PPO in a batch.", 400_000, "task")]
    simulations: Annotated[int, Option("Episodes in each search.", 30, "task")]
    margin: Annotated[
        float, Option("The rise in violations that an update may risk.", 0.02, "task")
    ]
    confidence: Annotated[float, Option("That no update passes the margin.", 0.95, "task")]


class RepairOptions(_World, _Task, _Reading, _Batches, _Running):
    """Close a policy's gap with the model's help, or make a first policy so."""


class FalsifyOptions(_Rules, _Acting, _TaskReading, _Seed, _Output, total=False):
    """Search a task for episodes that violate its specification."""

    simulations: Annotated[int, Option("Episodes to spend on the search.", 200)]
    method: Annotated[str, Option("bayesian or random.", "bayesian", metavar=NAME)]


class ExperimentOptions(_Workers, _Output, total=False):
    """Run the subjects x strategies x seeds of a TOML file."""

    on_run: Progress


class ReportOptions(
    _World, _Task, _Policies, _Acting, _TaskReading, _Statistics, _Episodes, _Overwrite
):
    """One HTML page for a check, a comparison or a run.

    Give the folder of a stored result, several to compare them, or a subject with its policies.
    """


class ExportOptions(_World, _Task, _TaskReading, _Overwrite, total=False):
    """Write the MDP or a policy's chain for Storm, PRISM or Modest, or the policy itself."""

    policy: object
    format: Annotated[
        str | None, Option("prism, jani, drn; onnx, pt, zip. Default: by the ending.", metavar=NAME)
    ]


class MapsOptions(TypedDict):
    """List the maps, or show the one with this name or file."""
