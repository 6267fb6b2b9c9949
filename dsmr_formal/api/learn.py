"""train, refine and repair."""

from typing import Any, Unpack, overload

from dsmr_formal.api.calls import Call, Finite, TaskLike
from dsmr_formal.api.declaring import command
from dsmr_formal.api.finite_runs import FiniteJob
from dsmr_formal.api.options import RefineOptions, RepairOptions, TrainOptions
from dsmr_formal.api.running import run
from dsmr_formal.reports.run import RunResult
from dsmr_formal.reports.tasks import TaskRun
from dsmr_formal.tasks.task import Task


@overload
def train(subject: TaskLike, **options: Unpack[TrainOptions]) -> TaskRun: ...  # type: ignore[overload-overlap]
@overload
def train(subject: Finite, **options: Unpack[TrainOptions]) -> RunResult: ...
@overload
def train(**options: Unpack[TrainOptions]) -> RunResult | TaskRun: ...
@command(TrainOptions)
def train(
    subject: Finite | TaskLike | None = None, **options: Unpack[TrainOptions]
) -> RunResult | TaskRun:
    """A first policy: by the `preset` from uniform starts, or on a task by PPO for its reward."""
    return _learn(Call.open("train", TrainOptions, options, subject))


@overload
def refine(  # type: ignore[overload-overlap]
    subject: TaskLike, policy: object = None, **options: Unpack[RefineOptions]
) -> TaskRun: ...
@overload
def refine(
    subject: Finite, policy: object = None, **options: Unpack[RefineOptions]
) -> RunResult: ...
@overload
def refine(*, policy: object = None, **options: Unpack[RefineOptions]) -> RunResult | TaskRun: ...
@command(RefineOptions)
def refine(
    subject: Finite | TaskLike | None = None,
    policy: object = None,
    **options: Unpack[RefineOptions],
) -> RunResult | TaskRun:
    """Learns on from sampled episodes, which checks or counterexamples steer.

    In a map or a model it never returns a worse policy. On a task, an update is accepted only
    where violations rise by less than `margin`, at `confidence` for the whole run.
    """
    return _learn(Call.open("refine", RefineOptions, options, subject, policy).with_own_policy())


@command(RepairOptions)
def repair(
    subject: Finite | TaskLike | None = None,
    policy: object = None,
    **options: Unpack[RepairOptions],
) -> RunResult:
    """Changes the network's weights, with the model's help, until it is nearly optimal.

    It never returns a worse policy. Without a `policy`, it makes a first one.
    """
    call = Call.open("repair", RepairOptions, options, subject, policy)
    return run(FiniteJob(call.in_world(whole=False)))


def _learn(call: Call[Any]) -> RunResult | TaskRun:
    if isinstance(call.subject, Task):
        from dsmr_formal.api.task_runs import TaskJob

        return run(TaskJob(call, call.subject))
    return run(FiniteJob(call.in_world(whole=False)))
