"""The commands on a Gymnasium task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dsmr_formal.api.commands import command_line, policy_options
from dsmr_formal.api.storing import storing
from dsmr_formal.control.task import Start, Task
from dsmr_formal.errors import InputError, require_between, require_choice, require_count
from dsmr_formal.files import PathLike, shipped
from dsmr_formal.policies.loading import as_network, load_policy
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import Policy, PolicyInfo
from dsmr_formal.reports.result import Record, require_figure_formats
from dsmr_formal.reports.tasks import Falsification, TaskCheck, TaskRun

if TYPE_CHECKING:
    from dsmr_formal.control.rollouts import Episode
    from dsmr_formal.control.simulator import Outcomes
    from dsmr_formal.refinement.counterexample.settings import Settings

OnBatch = Callable[[Record], None]
MOST_RUNS = 10**7
SHOWN_EPISODES = 1000
SHOWN_TRACES = 5
TRAINING_BATCHES = 10
STRATEGIES = ("counterexample", "scratch-penalty", "scratch-counterexamples", "scratch-mixed")


def load_task(source: PathLike, *, specification: str | Mapping[str, str] | None = None) -> Task:
    """A shipped task by name, a task file, or a Gymnasium id.

    `specification` replaces the file's own: rules by name, or one text with `;` between rules.
    A task file may name Python functions, and loading it runs their module.
    """
    from dsmr_formal.control.task_file import read_task

    return read_task(source, specification)


def check_task(
    task: Task,
    policy: Policy | None = None,
    *,
    epsilon: float = 0.05,
    confidence: float = 0.95,
    bound: str = "hoeffding",
    simultaneous: bool = False,
    require: float | None = None,
    runs: int | None = None,
    default_resets: bool = False,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
) -> TaskCheck:
    """The probability of violating the specification, overall and by rule, and the mean return.

    `runs` overrides the number that `epsilon` needs. With `require`, the check stops once
    P(violation) <= 1 - require is decided, and its intervals are valid at that stop.
    """
    from dsmr_formal.checking import task_check
    from dsmr_formal.checking.bounds import Precision
    from dsmr_formal.control.simulator import Outcomes, open_simulator

    precision = Precision.of(epsilon, confidence, bound)
    precision = precision.split(task_check.interval_count(task) if simultaneous else 1)
    require_count("--seed", seed)
    planned = precision.runs if runs is None else runs
    require_count("--runs" if runs is not None else "The runs for --epsilon", planned, 1, MOST_RUNS)
    if require is not None:
        require_between("--require", require, 0, 1)
    policy, named = _chosen(task, policy)
    record: Record = {}
    with open_simulator(task, workers, scheduler) as simulator:
        if require is None:
            stream = task_check.CHECK_STREAM
            outcomes = Outcomes.joined(
                simulator.stream(policy, seed, stream, planned, default_resets)
            )
        else:
            # An interval wider than the allowed probability could never show that it holds.
            widest = min(2 * epsilon, 1 - require or 1)
            outcomes, verdict = task_check.sample_until_decided(
                simulator,
                policy,
                seed,
                default_resets,
                precision.delta,
                allowed=1 - require,
                enough=lambda done, width: done >= planned and width <= widest,
                most_runs=runs or MOST_RUNS,
            )
            record["require"] = {"probability": require, "verdict": verdict}
    done = len(outcomes.steps)
    starts = task.starts(
        seed, task_check.CHECK_STREAM, range(min(done, SHOWN_EPISODES)), default_resets
    )
    options = {
        "epsilon": epsilon,
        "confidence": confidence,
        "bound": precision.bound,
        "simultaneous": simultaneous,
        "require": require,
        "runs": runs,
        "default_resets": default_resets,
        "seed": seed,
    }
    return TaskCheck(
        _heading("check", task, policy, named, options)
        | {"runs": done, "summary": task_check.summarize(task, outcomes, precision, bool(record))}
        | record
        | {"episodes": _columns(task, starts, outcomes)}
    )


def falsify(
    task: Task | PathLike,
    policy: object = None,
    *,
    simulations: int = 200,
    method: str = "bayesian",
    seed: int = 0,
    out: PathLike | None = None,
    overwrite: bool = False,
    figures: Sequence[str] = ("png",),
) -> Falsification:
    """Search the task's parameters for distinct episodes that violate its specification.

    `method` is `bayesian` or `random`. Finding none proves nothing: `check` gives a bound.
    """
    from dsmr_formal.checking import falsification
    from dsmr_formal.control.rollouts import roll_out
    from dsmr_formal.control.simulator import Outcomes

    task = task if isinstance(task, Task) else load_task(task)
    require_choice("--method", method, falsification.MOST_SIMULATIONS)
    require_count("--simulations", simulations, 1, falsification.MOST_SIMULATIONS[method])
    require_count("--seed", seed)
    store = storing(out, figures, overwrite)
    chosen, named = _chosen(task, policy)
    starts, parts = [], []
    for episode in falsification.search(task, chosen, simulations, method, seed, ()):
        starts.append(episode.start)
        parts.append(Outcomes.of([episode]))
    outcomes = Outcomes.joined(parts)
    least = outcomes.robustness.min(axis=1)

    counterexamples: list[Record] = []
    traces: list[Record] = []
    for index in falsification.distinct(task, starts, least):
        (again,) = roll_out(task, chosen, [starts[index]])
        same = (again.robustness == outcomes.robustness[index]).all()
        same &= again.total_reward == outcomes.returns[index]
        counterexamples.append(_counterexample(task, index, starts, outcomes) | {"replays": same})
        if same and len(traces) < SHOWN_TRACES:
            traces.append(_trace(task, f"counterexample {len(counterexamples)}", again))
    if least.max() >= 0:
        (safest,) = roll_out(task, chosen, [starts[least.argmax()]])
        traces.append(_trace(task, "safest episode", safest))
    options = {"simulations": simulations, "method": method, "seed": seed}
    summary = {
        "simulations": simulations,
        "violations": outcomes.violated.sum(),
        "distinct": len(counterexamples),
        "least_robustness": least.min(),
    }
    result = Falsification(
        _heading("falsify", task, chosen, named, options)
        | {"summary": summary, "counterexamples": counterexamples, "traces": traces}
        | {"episodes": _columns(task, starts, outcomes)}
    )
    store(result)
    return result


def replay(task: Task | PathLike, policy: object, counterexample: Mapping[str, Any]) -> "Episode":
    """Run a counterexample again, from its `seed` and `parameters`, with any policy."""
    from dsmr_formal.control.rollouts import roll_out

    task = task if isinstance(task, Task) else load_task(task)
    names = [parameter.name for parameter in task.parameters]
    given = counterexample.get("parameters")
    if not isinstance(given, Mapping) or set(given) != set(names):
        raise InputError(
            f"A counterexample of {task.name} needs a seed and the parameters {names}."
        )
    seed: Any = counterexample.get("seed")
    require_count("The counterexample's seed", seed)
    for name in names:
        require_between(f"The parameter {name}", given[name], -1e300)
    start = Start(int(seed), tuple(float(given[name]) for name in names))
    return roll_out(task, _chosen(task, policy)[0], [start])[0]


def train_task(
    task: Task,
    *,
    steps: int = 500_000,
    seconds: float | None = None,
    runs: int = 400,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    out: PathLike | None = None,
    overwrite: bool = False,
    figures: Sequence[str] = ("png",),
    on_batch: OnBatch | None = None,
) -> TaskRun:
    """PPO on default resets for about `steps` steps, for the reward alone.

    `runs` fresh episodes measure the result.
    """
    from dsmr_formal.refinement.counterexample.settings import Settings

    require_count("--steps", steps, TRAINING_BATCHES)
    settings = Settings(seed, TRAINING_BATCHES, steps // TRAINING_BATCHES, runs)
    options = {"steps": steps, "seconds": seconds, "runs": runs, "seed": seed}
    heading = _heading("train", task, None, {}, options)
    return _run(
        task,
        None,
        None,
        settings,
        heading,
        workers,
        scheduler,
        device,
        out,
        overwrite,
        figures,
        on_batch,
    )


def refine_task(
    task: Task,
    policy: Policy | None = None,
    *,
    strategy: str = "counterexample",
    batches: int = 10,
    steps: int = 400_000,
    seconds: float | None = None,
    margin: float = 0.02,
    confidence: float = 0.95,
    simulations: int = 30,
    runs: int = 400,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "cpu",
    out: PathLike | None = None,
    overwrite: bool = False,
    figures: Sequence[str] = ("png",),
    on_batch: OnBatch | None = None,
) -> TaskRun:
    """Remove violations in up to `batches` rounds, each of which learns from about `steps` steps.

    An update is accepted only where violations, also on default resets, rise by less than
    `margin` over `policy`, at `confidence` for the whole run. The `scratch-` strategies are the
    paper's baselines and have no such test. `runs` fresh episodes measure the result.
    """
    from dsmr_formal.refinement.counterexample.settings import Settings

    require_choice("--strategy", strategy, STRATEGIES)
    settings = Settings(seed, batches, steps, runs, simulations, margin, confidence)
    policy, named = _chosen(task, policy)
    options = {"strategy": strategy, **asdict(settings), "seconds": seconds}
    heading = _heading("refine", task, policy, named, options)
    return _run(
        task,
        policy,
        strategy,
        settings,
        heading,
        workers,
        scheduler,
        device,
        out,
        overwrite,
        figures,
        on_batch,
    )


def _run(
    task: Task,
    policy: Policy | None,
    strategy: str | None,
    settings: "Settings",
    heading: Record,
    workers: int | None,
    scheduler: str | None,
    device: str,
    out: PathLike | None,
    overwrite: bool,
    figures: Sequence[str],
    on_batch: OnBatch | None,
) -> TaskRun:
    from dsmr_formal.control.simulator import open_simulator
    from dsmr_formal.refinement.counterexample import evaluation, guided, scratch
    from dsmr_formal.refinement.runs import Process, fingerprint, open_run
    from dsmr_formal.refinement.torch_network import one_thread, open_device

    require_figure_formats(figures)
    where = open_device(device)
    mode = policy.info.action_mode if policy and strategy == "counterexample" else None
    info = PolicyInfo(
        f"the {'refined' if policy else 'trained'} policy",
        mode or ("argmax" if task.spaces.discrete else "direct"),
        {"task": task.name, "environment": task.environment.id},
        heading["command"],
    )
    identity = heading["settings"] | {"task_fingerprint": task.fingerprint}
    if policy and strategy == "counterexample":
        policy = as_network(policy)
    if isinstance(policy, Network):
        identity["policy_fingerprint"] = fingerprint(policy)
    with (
        open_run(out, identity, overwrite) as run,
        open_simulator(task, workers, scheduler) as simulator,
        one_thread(),
    ):
        process: Process
        if isinstance(policy, Network) and strategy == "counterexample":
            simulator.outcomes(policy, task.starts(0, (), [0]))  # A misfit is refused by its name.
            process = guided.Guided(simulator, replace(policy, info=info), settings, where)
        else:
            recipe = scratch.BASELINES[strategy] if strategy else scratch.PLAIN
            process = scratch.FromScratch(simulator, policy, settings, where, recipe, info)
        history = run.drive(process, heading["settings"]["seconds"], on_batch)
        best = process.best
        before = evaluation.evaluate(simulator, policy, settings) if policy else None
        after = evaluation.evaluate(simulator, best, settings)
        summary = {
            "before": before and before["parameters"]["violation"]["estimate"],
            "after": after["parameters"]["violation"]["estimate"],
            "distance": policy and evaluation.distances(simulator, policy, best, settings),
            "steps": sum(row["steps"] for row in history.rows),
            "stop_reason": history.stop_reason,
        }
        measured = {"summary": summary, "before": before, "after": after, "batches": history.rows}
        result = TaskRun(
            heading | {"confidence": settings.confidence, "seconds": history.seconds} | measured,
            best,
        )
        if run.folder:
            result.write(run.folder, figures)
    return result


def _chosen(task: Task, given: object) -> tuple[Policy, dict[str, object]]:
    """The given policy or else the task's own, and the options that name it."""
    if given is not None:
        policy = load_policy(given)
        return policy, policy_options(policy)
    if task.policy is None:
        raise InputError(f"The task {task.name} has no policy of its own. Add --policy FILE.")
    policy = load_policy(task.policy)
    if isinstance(policy, Network) and task.policy.is_relative_to(shipped()):
        policy = replace(policy, info=replace(policy.info, source=f"{task.name} (shipped)"))
    return policy, {}


def _heading(
    name: str, task: Task, policy: Policy | None, named: Mapping[str, object], options: Record
) -> Record:
    """What every record begins with: its command, its settings and its task."""
    source = {"policy": policy.info.source, **policy.info.options} if policy else {}
    notes = list(task.notes)
    trained_on = policy.info.trained_on.get("environment") if policy else None
    if trained_on not in (None, task.environment.id):
        notes.append(f"The policy was trained on {trained_on}, not {task.environment.id}.")
    return {
        "command": command_line(name, **task.options, **named, **options),
        "settings": {**task.options, **source, **options},
        "task": task.describe(),
        "notes": notes,
    }


def _columns(task: Task, starts: Sequence[Start], outcomes: "Outcomes") -> Record:
    """The first len(starts) episodes, for figures and tables."""
    values = np.array([start.parameters or () for start in starts])
    return {
        "seed": [start.seed for start in starts],
        "parameters": {
            p.name: column for p, column in zip(task.parameters, values.T, strict=False)
        },
        "robustness": outcomes.robustness[: len(starts)].min(axis=1),
        "return": outcomes.returns[: len(starts)],
    }


def _counterexample(task: Task, index: int, starts: list[Start], outcomes: "Outcomes") -> Record:
    rules = [rule.name for rule in task.specification.rules]
    return {
        "simulation": index + 1,
        "seed": starts[index].seed,
        "parameters": task.named(starts[index]),
        "robustness": dict(zip(rules, outcomes.robustness[index], strict=True)),
        "return": outcomes.returns[index],
        "steps": outcomes.steps[index],
    }


def _trace(task: Task, label: str, episode: "Episode") -> Record:
    curves = task.specification.curves(episode.samples, episode.steps + 1)
    curves["return so far"] = np.append(0, episode.rewards.cumsum())
    rounded = {name: [float(f"{x:.5g}") for x in values] for name, values in curves.items()}
    return {"label": label, "violated": episode.violated, "signals": rounded}
