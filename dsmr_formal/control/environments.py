"""Makes a fresh environment, and puts an episode's parameters into it."""

import copy
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from gymnasium.envs.registration import EnvSpec, load_env_creator

from dsmr_formal.control.formulas import Reference
from dsmr_formal.control.task import Start, Task
from dsmr_formal.errors import InputError, suggestion

Path = tuple[str | int, ...]


def make(spec: EnvSpec) -> Any:
    """As `gymnasium.make`, without its checks and time limit, which would cost every step."""
    entry: Any = spec.entry_point
    creator = load_env_creator(entry) if isinstance(entry, str) else entry
    env: Any = creator(**copy.deepcopy(spec.kwargs))
    env.unwrapped.spec = spec
    for wrapper in spec.additional_wrappers:
        env = load_env_creator(wrapper.entry_point)(env=env, **(wrapper.kwargs or {}))
    return env


def begin(task: Task, start: Start) -> tuple[Any, Any]:
    """An environment at the start of its episode, and the first observation.

    No environment is used twice: a reused BipedalWalker does not repeat a seed's episode.
    """
    env = make(task.environment)
    if start.parameters is None:
        return env, env.reset(seed=start.seed)[0]
    core = env.unwrapped
    given = list(zip(task.parameters, start.parameters, strict=True))
    attributes = {p.attribute.path: value for p, value in given if p.attribute}
    # Constants are set first, for the reset to use. What it overwrites is state, set after it.
    for path, value in attributes.items():
        with suppress(AttributeError, LookupError, TypeError):
            _assign(core, path, value)
    observation = env.reset(seed=start.seed)[0]
    state = {path: value for path, value in attributes.items() if follow(core, path) != value}
    shows_state = bool(state) and _is_state(core, observation)
    for path, value in state.items():
        _assign(core, path, value)
    if isinstance(core, CartPoleEnv):
        _update_cartpole(core, attributes)
    if task.setup:
        renewed = task.setup(core, **{p.name: value for p, value in given if not p.attribute})
        if renewed is not None:
            return env, renewed
    if state:
        observation = _observe(env, shows_state, Reference(next(iter(state))))
    return env, observation


def follow(root: Any, path: Path) -> Any:
    for part in path:
        root = root[part] if isinstance(part, int) or type(root) is dict else getattr(root, part)
    return root


def require_number(root: Any, path: Path, owner: str) -> Any:
    """The number at `path`, or a message that says where the path goes wrong."""
    for depth in range(len(path)):
        shown = Reference((owner, *path[: depth + 1]))
        try:
            root = follow(root, path[depth : depth + 1])
        except (AttributeError, LookupError, TypeError):
            names = map(str, root) if isinstance(root, dict) else dir(root)
            raise InputError(f"There is no {shown}.{suggestion(str(path[depth]), names)}") from None
    if not isinstance(root, Real | np.bool_):
        raise InputError(f"{shown} is a {type(root).__name__}, not a number.")
    return root


def _assign(root: Any, path: Path, value: float) -> None:
    owner, last = follow(root, path[:-1]), path[-1]
    if isinstance(last, int) or type(owner) is dict:
        owner[last] = value
    else:
        getattr(owner, last)  # Assigning alone would create a misspelt attribute.
        setattr(owner, last, value)


def _update_cartpole(core: CartPoleEnv, attributes: Mapping[Path, float]) -> None:
    """CartPole steps with two values that it derives only once, when it is made."""
    if ("total_mass",) not in attributes:
        core.total_mass = core.masspole + core.masscart
    if ("polemass_length",) not in attributes:
        core.polemass_length = core.masspole * core.length


def _is_state(core: Any, observation: Any) -> bool:
    state = getattr(core, "state", None)
    if not isinstance(state, np.ndarray) or not isinstance(observation, np.ndarray):
        return False
    return state.astype(observation.dtype).tobytes() == observation.tobytes()


def _observe(env: Any, shows_state: bool, changed: Reference) -> Any:
    """The observation of a changed state, where Gymnasium's conventions give it."""
    if env is env.unwrapped:
        if shows_state:
            return np.array(env.state, env.observation_space.dtype)
        for method in "_get_obs", "_get_ob":
            if hasattr(env, method):
                return getattr(env, method)()
    raise InputError(
        f"The reset overwrites {changed}, so setting it leaves the first observation stale. "
        "Name a setup function that returns the new observation."
    )
