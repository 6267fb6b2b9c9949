"""The one driver of train, refine and repair: from a job to its stored result."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch

from dsmr_formal.api.calls import Call
from dsmr_formal.files import POLICY_FILE, RESULT_FILE
from dsmr_formal.folders import CHECKPOINT_FILE, RUN_FILES
from dsmr_formal.learning.runs import History, Process, Run
from dsmr_formal.learning.tensorboard import logging_batches, require_tensorboard
from dsmr_formal.learning.torch_network import open_device, training_mode
from dsmr_formal.policies.network import Network
from dsmr_formal.policies.policy import Policy, PolicyInfo
from dsmr_formal.reports.result import Result, Row, figure_formats, output_folder

Outcome = TypeVar("Outcome", bound=Result, covariant=True)


class Job(Protocol[Outcome]):
    """`settled` are the settings that the options left open."""

    call: Call[Any]
    settled: Row

    @property
    def view(self) -> type[Outcome]: ...

    def identity(self, settings: Row) -> Row:
        """What must be the same for a stored run to resume."""
        ...

    def begin(self, info: PolicyInfo, device: torch.device, stack: ExitStack) -> Process: ...

    def confirmed(self, best: Network) -> Network:
        """The best policy, or the input if a last test does not bear that out."""
        ...

    def measure(self, best: Policy, history: History, heading: Row) -> Outcome: ...


def run(job: Job[Outcome]) -> Outcome:
    call, options = job.call, job.call.options
    out, figures, device = options["out"], figure_formats(options["figures"]), options["device"]
    if options["tensorboard"]:
        require_tensorboard(out)
    heading = call.heading(out, **job.settled, **{"device": device} if device != "cpu" else {})
    source = str(Path(out, POLICY_FILE)) if out else f"the result of {call.name}"
    info = PolicyInfo(source, "argmax", call.subject.identity(), heading["command"])
    identity = job.identity({k: x for k, x in heading["settings"].items() if k != "device"})
    where, inputs = open_device(device), call.loaded.info.files if call.loaded else ()
    with ExitStack() as stack:
        stored, on_batch = Run.without_folder(identity), options["on_batch"]
        if out is not None:
            folder = output_folder(out, options["overwrite"], inputs)
            stack.enter_context(folder.locked())
            drawn = [f"{name}.{ending}" for name in job.view.figure_names for ending in figures]
            names = [RESULT_FILE, *RUN_FILES, CHECKPOINT_FILE, job.view.table_file, *drawn]
            stored = Run.open(folder, identity, names)
            if options["tensorboard"]:
                on_batch = stack.enter_context(logging_batches(folder.path, on_batch))
        stack.enter_context(training_mode())
        process = job.begin(info, where, stack)
        history = stored.drive(process, job.confirmed, options["seconds"], on_batch)
        best = stored.saved_policy(source) if stored.folder else history.best
        heading |= {"seconds": history.seconds, "batches": history.rows}
        result = job.measure(best, history, heading).attach(policy=best, inputs=inputs)
        if stored.folder:
            result = result.completed()
            with stored.finishing() as beside:
                result.write(beside, figures)
    return result
