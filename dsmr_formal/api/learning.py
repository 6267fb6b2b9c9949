"""train, refine and repair."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from dsmr_formal.api.analysis import described, explanation_of
from dsmr_formal.api.commands import policy_options
from dsmr_formal.api.storing import figures_in
from dsmr_formal.api.subjects import (
    Finite,
    Subject,
    also_for_tasks,
    open_policy,
    open_world,
    refuse_unknown,
    world_options,
)
from dsmr_formal.checking.bounds import Precision
from dsmr_formal.checking.check import check
from dsmr_formal.errors import InternalError, require_count
from dsmr_formal.files import PathLike
from dsmr_formal.policies.loading import POLICY_FILE, as_network, load_policy
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import Policy, PolicyInfo
from dsmr_formal.racetrack.rewards import EPISODE_LENGTH
from dsmr_formal.racetrack.world import Racetrack
from dsmr_formal.refinement.arena import Arena
from dsmr_formal.refinement.conditioning import first_network, require_trainable
from dsmr_formal.refinement.dsmr import Refinement
from dsmr_formal.refinement.repair import BATCHES, Repair
from dsmr_formal.refinement.runs import OnBatch, Process, fingerprint, open_run
from dsmr_formal.refinement.settings import Settings
from dsmr_formal.refinement.torch_network import one_thread, open_device
from dsmr_formal.reports import records
from dsmr_formal.reports.result import Record, require_figure_formats
from dsmr_formal.reports.run import RunResult

LEARNING = [field.name for field in fields(Settings) if field.name not in ("preset", "rounds")]
MODEL_EPISODE_LENGTH = 500


@also_for_tasks("train_task")
def train(
    subject: Subject,
    *,
    preset: str = "default",
    noise: float | None = None,
    horizon: int | None = None,
    seconds: float | None = None,
    until: float | None = None,
    max_states: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    out: PathLike | None = None,
    figures: Sequence[str] = ("png",),
    overwrite: bool = False,
    on_batch: OnBatch | None = None,
    **settings: Any,
) -> RunResult:
    """A first policy, learnt from uniform starts. `settings` change those of the preset."""
    world = open_world(subject, (), noise, horizon, max_states)
    run = _Run(seconds, seed, device, out, figures, overwrite, on_batch)
    return _learn("train", world, None, {}, None, preset, until, settings, run)


@also_for_tasks("refine_task")
def refine(
    subject: Subject,
    policy: object = None,
    *,
    strategy: str = "default",
    preset: str = "default",
    noise: float | None = None,
    horizon: int | None = None,
    seconds: float | None = None,
    until: float | None = None,
    activation: str | None = None,
    key: str | None = None,
    transfer: bool = False,
    max_states: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    out: PathLike | None = None,
    figures: Sequence[str] = ("png",),
    overwrite: bool = False,
    on_batch: OnBatch | None = None,
    **settings: Any,
) -> RunResult:
    """Learns on from sampled episodes, which an analysis steers. Never returns a worse policy.

    It stops after `batches`, after `seconds`, or once every start has the probability `until`.
    """
    loaded = open_policy(subject, policy, activation, key)
    world = open_world(subject, [loaded], noise, horizon, max_states)
    run = _Run(seconds, seed, device, out, figures, overwrite, on_batch)
    reading = policy_options(loaded) | {"transfer": transfer}
    given = world.adopt(loaded, transfer)
    return _learn("refine", world, given, reading, strategy, preset, until, settings, run)


def repair(
    subject: Subject,
    policy: object = None,
    *,
    noise: float | None = None,
    horizon: int | None = None,
    batches: int = BATCHES,
    seconds: float | None = None,
    activation: str | None = None,
    key: str | None = None,
    transfer: bool = False,
    max_states: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    out: PathLike | None = None,
    figures: Sequence[str] = ("png",),
    overwrite: bool = False,
    on_batch: OnBatch | None = None,
) -> RunResult:
    """Changes the network's weights, with the model's help, until it is nearly optimal.

    It never returns a worse policy. Without a `policy`, it makes a first one.
    """
    require_count("--batches", batches, 0, 10**6)
    loaded = [] if policy is None else [load_policy(policy, activation=activation, key=key)]
    world = open_world(subject, loaded, noise, horizon, max_states)
    given = world.adopt(loaded[0], transfer) if loaded else None
    world = _with_deadline(world, None)
    run = _Run(seconds, seed, device, out, figures, overwrite, on_batch)
    reading = policy_options(loaded[0]) | {"transfer": transfer} if loaded else {}

    def start(arena: Arena, network: Network, info: PolicyInfo) -> Process:
        return Repair(arena, network, info, batches, seed, open_device(device))

    return run.carry_out("repair", world, given, reading, {"batches": batches}, start)


def _learn(
    job: str,
    world: Finite,
    given: Policy | None,
    reading: dict[str, Any],
    strategy: str | None,
    preset: str,
    until: float | None,
    changes: dict[str, Any],
    run: "_Run",
) -> RunResult:
    refuse_unknown(changes, LEARNING, "a map or a model")
    settings = Settings.of(preset, given is not None, **changes)
    world = _with_deadline(world, changes.get("episode_length"))
    # A learner must reach a model's goal at all before it can learn to reach it in time.
    least = 1 if isinstance(world, Racetrack) else MODEL_EPISODE_LENGTH
    length = changes.get("episode_length", max(least, world.objective.horizon or 0))
    settings = replace(settings, episode_length=length)
    if not isinstance(world, Racetrack) and "episodes" not in changes:
        # A model's episodes tend to use their whole length, and a map's a fifth of it.
        settings = replace(settings, episodes=math.ceil(settings.episodes * 20 / max(20, length)))

    def start(arena: Arena, network: Network, info: PolicyInfo) -> Process:
        return Refinement(
            arena,
            network,
            info,
            settings,
            strategy=strategy or "default",
            until=until,
            fresh=given is None,
            seed=run.seed,
            device=open_device(run.device),
        )

    options = {"strategy": strategy, "until": until, **asdict(settings)}
    del options["rounds"]
    return run.carry_out(job, world, given, reading, options, start)


def _with_deadline(world: Finite, length: int | None) -> Finite:
    """Runs on a map are judged within 100 steps, or more where its paths are that long."""
    if not isinstance(world, Racetrack) or world.objective.horizon is not None:
        return world
    if length is None:
        longest = int(np.nan_to_num(world.compact.shortest_paths()).max())
        length = EPISODE_LENGTH if longest <= 0.6 * EPISODE_LENGTH else 3 * longest
    return world.within(length)


class _Run:
    """The options that every run takes, and the steps from a first network to a stored result."""

    def __init__(
        self,
        seconds: float | None,
        seed: int,
        device: str,
        out: PathLike | None,
        figures: Sequence[str],
        overwrite: bool,
        on_batch: OnBatch | None,
    ) -> None:
        require_count("--seed", seed)
        require_figure_formats(figures)
        self.seconds, self.seed, self.device, self.out = seconds, seed, device, out
        self.figures, self.overwrite, self.on_batch = figures, overwrite, on_batch

    def carry_out(
        self,
        job: str,
        world: Finite,
        given: Policy | None,
        reading: dict[str, Any],
        options: dict[str, Any],
        start: Callable[[Arena, Network, PolicyInfo], Process],
    ) -> RunResult:
        options = options | {"seconds": self.seconds, "seed": self.seed}
        device = None if self.device == "cpu" else self.device
        place = {"device": device, "out": self.out and str(self.out)}
        description = described(job, world_options(world) | reading | options | place)
        source = str(Path(self.out, POLICY_FILE)) if self.out else f"the result of {job}"
        info = PolicyInfo(source, "argmax", world.identity(), description["command"])
        arena = Arena(world)
        if given is None:
            rng, scaled = np.random.default_rng([self.seed, 1]), options.get("preset") != "thesis"
            network = first_network(arena.features, len(world.action_names), info, rng, scaled)
        else:
            network = as_network(given)
        require_trainable(network)
        with one_thread():
            process = start(arena, network, info)
        identity = {"job": job, **world.identity(), "horizon": world.objective.horizon, **options}
        identity |= {"starts": world_options(world).get("starts"), "input": fingerprint(network)}
        stale = figures_in(Path(self.out).expanduser()) if self.out and self.overwrite else ()
        with open_run(self.out, identity, self.overwrite) as run:
            for name in stale:
                Path(run.folder or "", name).unlink(missing_ok=True)
            history = run.drive(process, self.seconds, self.on_batch)
            best = load_policy(source) if run.folder else process.best
            confidence = 0.99 if options.get("preset") == "thesis" else 0.95
            checked = check(world, best, Precision.of(0.01, confidence), seed=self.seed)
            record = description | {"job": job} | records.check_record(checked)
            record |= {"batches": history.rows, "stop_reason": history.stop_reason}
            record |= {"seconds": history.seconds, "input": given and records.policy_record(given)}
            _add_change(record, arena, given and network, best)
            if isinstance(process, Refinement):
                record["frames"] = [{"batch": b, "values": v} for b, v in process.frames.items()]
                record["replayed"] = process.replayed
            result = RunResult(record, lambda: explanation_of(checked), best)
            if run.folder:
                result.write(run.folder, self.figures)
        return result


def _add_change(record: Record, arena: Arena, before: Policy | None, after: Policy) -> None:
    new = arena.values(arena.chain(after))
    old = None if before is None else arena.values(arena.chain(before))
    for index, start in enumerate(record["starts"]):
        start["before"] = None if old is None else old[index]
    record["summary"] |= {"before": None if old is None else old.mean(), "after": new.mean()}
    if before is None or old is None:
        return
    if arena.merit(new) < arena.merit(old):
        raise InternalError(f"The result, {new.mean()}, is worse than the input, {old.mean()}.")
    record["summary"] |= {
        "improved": arena.merit(new) > arena.merit(old),
        "worst_loss": max(0, arena.world.objective.gap(old, new).max()),
        "changed": arena.changed_share(before, after),
    }
