"""What all commands share: opening a subject and a policy, and heading and storing a result."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, Protocol, TypeVar

from dsmr_formal.api.declaring import command_line, declared, filled
from dsmr_formal.api.shaping import shaped
from dsmr_formal.errors import InputError, require_between, require_count
from dsmr_formal.files import RESULT_FILE, PathLike
from dsmr_formal.kinds import KINDS
from dsmr_formal.policies.loading import load_policy
from dsmr_formal.policies.policy import FirstEnabled, Policy
from dsmr_formal.policies.wrappers import Exploring
from dsmr_formal.racetrack.track import Track
from dsmr_formal.reports.result import Result, Row, figure_formats, output_folder
from dsmr_formal.tasks.kind import named_by
from dsmr_formal.tasks.task import Task
from dsmr_formal.world import World


class Environment(Protocol):
    def step(self, action: Any, /) -> Any: ...


Finite = World | Track | PathLike
"""A world, a map, or the name or file of a map or a model."""
TaskLike = (
    Task
    | Environment
    | Callable[[], Environment]
    | Literal["cartpole", "lander", "pendulum", "walker"]
)
READING = ("activation", "key", "normalization", "action_mode")
SHIPPED = "shipped"
"""As a policy's name, it stands for the subject's own."""
Options = TypeVar("Options", bound=Mapping[str, Any])
Stored = TypeVar("Stored", bound=Result)


@dataclass(frozen=True)
class Call(Generic[Options]):
    """`options` have their defaults. `loaded` is the policy as the user gave it.

    `others` are the subject with each further property.
    """

    name: str
    declaration: type[Options]
    options: Options
    subject: World | Task
    loaded: Policy | None
    others: tuple[World, ...] = ()

    @classmethod
    def open(
        cls,
        name: str,
        declaration: type[Options],
        given: Options,
        source: object,
        policy: object = None,
        rivals: Sequence[Policy] = (),
    ) -> "Call[Options]":
        """`rivals` are further policies that the subject must suit."""
        reading, loaded = {key: given.get(key) for key in READING}, None
        if policy is not None and source is None and not any(given.get(kind) for kind in KINDS):
            loaded = load_policy(policy, **reading)
            source = named_by(loaded)
        kind, source = _kind_of(source, given, declaration)
        # An archive restarts in any state, which only a task's table can.
        taken_as = "table" if kind == "task" and given.get("strategy") == "archive" else kind
        options = filled(declaration, given, taken_as)
        _refuse_misplaced(declaration, given, kind, taken_as, isinstance(source, World | Task))
        require_count("seed", options.get("seed", 0))
        require_room(options)
        if policy is not None and not is_shipped(policy):
            loaded = loaded or load_policy(policy, **reading)
        subject = source
        if not isinstance(subject, World | Task):
            subject = KINDS[kind].code.load(source, options, [loaded] if loaded else rivals)
        if isinstance(subject, Task) and taken_as != kind:
            subject = subject.as_world(loaded and subject.adopt(loaded, options["transfer"]))
        if options.get("seconds") is not None:
            require_between("seconds", options["seconds"], 0)
        others: list[World] = []
        if isinstance(subject, World):
            subject, *others = shaped(subject, name, options, loaded, subject is source)
        call = cls(name, declaration, options, subject, loaded, tuple(others))
        return call.with_own_policy() if is_shipped(policy) else call

    def with_own_policy(self) -> "Call[Options]":
        """With the policy that comes with the subject, unless one was given."""
        if self.loaded:
            return self
        if isinstance(self.subject, World) and self.subject.is_chain:
            return replace(self, loaded=FirstEnabled())
        if (own := self.subject.own_policy()) is None:
            raise InputError(
                f"No policy comes with {self.subject.name}. Add `policy`, or train one: "
                + command_line("train", **self.subject.options(), out="runs/first")
            )
        policy = load_policy(own[0], **{key: self.options.get(key) for key in READING})
        options = {"policy": None, **policy.info.options}
        info = replace(policy.info, source=own[1] or policy.info.source, options=options)
        return replace(self, loaded=policy.with_info(info))

    def in_world(self, whole: bool = True) -> "Call[Options]":
        """For a command that needs a finite world. A task has one if it has a table."""
        if isinstance(self.subject, World):
            return replace(self, subject=self.subject.whole()) if whole else self
        return replace(self, subject=self.subject.as_world(self.loaded and self.policy()))

    def each(self) -> "list[Call[Options]]":
        """One for each property."""
        return [replace(self, subject=x, others=()) for x in (self.world, *self.others)]

    @property
    def world(self) -> World:
        assert isinstance(self.subject, World)
        return self.subject

    def policy(self) -> Policy:
        """The loaded one, fit for the subject."""
        assert self.loaded
        policy = self.subject.adopt(self.loaded, self.options["transfer"])
        if self.options.get("sample"):
            policy = policy.sampling()
        if (rate := self.options.get("exploration")) is not None:
            require_between("exploration", rate, 0, 1)
            policy = Exploring(policy, rate)
        return policy

    def heading(self, out: PathLike | None = None, **settled: Any) -> Row:
        """The `command` that repeats the call, and its `settings`. `settled` change or add some."""
        subject, info = self.subject, self.loaded and self.loaded.info
        named = subject.options() | ({"policy": info.source, **info.options} if info else {})
        named |= {
            key: x for key in ("transfer", "sample", "exploration") if (x := self.options.get(key))
        }
        if self.others:
            named["property"] = [call.subject.options()["property"] for call in self.each()]
        for name, (_, option) in declared(self.declaration).items():
            if option.recorded and option.applies_to(subject.kind):
                value = settled.pop(name, self.options[name])
                named[option.flag or name] = not value if option.default is True else value
        named |= settled
        heading: Row = {"command": command_line(self.name, **named, out=out)}
        if isinstance(subject, World):
            named["out"] = out and str(out)
            return heading | {"settings": {k: x for k, x in named.items() if not _is_unset(x)}}
        named |= {"policy": info.source} if info else {}
        notes = subject.notes_for(self.loaded)
        return heading | {"settings": named, "task": subject.describe(), "notes": notes}

    def stored(self, result: Stored) -> Stored:
        return stored(
            result.attach(inputs=self.loaded.info.files if self.loaded else ()), self.options
        )


def require_room(options: Mapping[str, Any], inputs: Sequence[PathLike] = ()) -> None:
    """Refuses a folder that holds a finished result, before the work is done."""
    figure_formats(options.get("figures", ()))
    if options.get("out") is not None:
        folder = output_folder(options["out"], options["overwrite"], inputs)
        if (folder.path / RESULT_FILE).exists() or folder.path.is_file():
            with folder.locked():
                folder.require_room([RESULT_FILE])


def stored(result: Stored, options: Mapping[str, Any]) -> Stored:
    if options["out"] is not None:
        result = result.completed()
        result.save(options["out"], figures=options["figures"], overwrite=options["overwrite"])
    return result


def is_shipped(policy: object) -> bool:
    return isinstance(policy, str) and policy == SHIPPED and not os.path.exists(policy)  # noqa: PTH110


def _kind_of(source: object, given: Mapping[str, Any], declaration: type) -> tuple[str, Any]:
    taken = [kind for kind in KINDS if kind in declared(declaration)]
    named = [(kind, given[kind]) for kind in taken if given.get(kind) is not None]
    if len(named) + (source is not None) != 1:
        raise InputError(f"Give exactly one of {' or '.join(f'`{kind}`' for kind in taken)}.")
    if named:
        return named[0]
    if isinstance(source, World | Task):
        kind = source.kind
    else:
        known = (kind for kind in (*taken, *KINDS) if KINDS[kind].code.recognizes(source))
        kind = next(known, taken[0] if isinstance(source, str | os.PathLike) else "")
    if kind not in taken and not (isinstance(source, World) and taken != ["task"]):
        what = f"a {kind or type(source).__name__}"
        raise InputError(f"This takes {' or '.join(f'a {each}' for each in taken)}, not {what}.")
    return kind, source


def _refuse_misplaced(
    declaration: type, given: Mapping[str, Any], kind: str, taken_as: str, loaded: bool
) -> None:
    for name, (_, option) in declared(declaration).items():
        value = given.get(name)
        if value is None or (option.default is not None and value == option.default):
            continue
        if not option.applies_to(what := kind if option.loads else taken_as):
            raise InputError(f"`{option.flag or name}` is no option for a {what}.")
        if option.loads and loaded:
            own = ", or set that attribute of your class" * (kind == World.kind)
            raise InputError(f"This {kind} is loaded already. Pass `{name}` when loading it{own}.")


def _is_unset(value: object) -> bool:
    return value is None or value is False or (isinstance(value, list) and not value)
