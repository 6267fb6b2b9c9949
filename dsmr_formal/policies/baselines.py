"""Policies of stable-baselines3: its zip files, read without unpickling, and live models."""

import inspect
import io
import json
import re
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dsmr_formal.arrays import Array
from dsmr_formal.errors import InputError
from dsmr_formal.policies.network import ACTIVATIONS, Network, Normalization
from dsmr_formal.policies.policy import ActionMode, Policy, PolicyInfo
from dsmr_formal.policies.state_dict import Tensors, read_checkpoint, refuse_inflation

WEIGHTS, SETTINGS = "policy.pth", "data"
# By the module of the policy's class: where its layers lie, and its default activation.
FAMILIES = {
    "stable_baselines3.common.policies": (("mlp_extractor.policy_net.", "action_net."), "tanh"),
    "stable_baselines3.dqn.policies": (("q_net.q_net.",), "relu"),
    "stable_baselines3.sac.policies": (("actor.latent_pi.", "actor.mu."), "relu"),
    "stable_baselines3.td3.policies": (("actor.mu.",), "relu"),
}
FROM_PYTHON = "Load it with stable-baselines3 and pass the model from Python."


class _Pickled(msgspec.Struct):
    """The readable notes that stand beside each pickle."""

    type: str = msgspec.field(name=":type:", default="")
    module: str = msgspec.field(name="__module__", default="")
    dtype: Any = None
    shape: Any = msgspec.field(name="_shape", default=None)


class _Settings(msgspec.Struct):
    policy_class: _Pickled
    action_space: _Pickled
    observation_space: _Pickled
    policy_kwargs: dict[str, Any] = {}
    normalized: Any = msgspec.field(name="_last_original_obs", default=None)


@dataclass(frozen=True, eq=False)
class PredictPolicy:
    """An object with stable-baselines3's `predict`, asked for its deterministic action."""

    model: Any
    info: PolicyInfo
    normalization: Normalization | None = None

    def outputs(self, observations: Array) -> Array:
        if self.normalization:
            flat = self.normalization.apply(observations.reshape(len(observations), -1))
            observations = flat.reshape(observations.shape).astype(np.float32)
        predict = self.model.predict
        greedy = "deterministic" in inspect.signature(predict).parameters
        try:
            answer = predict(observations.copy(), **{"deterministic": True} if greedy else {})
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"The policy {self.info.source} fails on this task: {error}"
            ) from error
        actions, memory = answer if isinstance(answer, tuple) else (answer, None)
        if memory is not None:
            raise InputError(
                f"The policy {self.info.source} is recurrent. A policy here must depend on the "
                "current observation alone."
            )
        return np.asarray(actions)


def is_archive(path: Path) -> bool:
    """Whether `path` is a model's zip. What `torch.save` writes is a zip too."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {WEIGHTS, SETTINGS} <= set(archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False


def read_archive(
    file: Path | io.BytesIO, source: str, activation: str | None, normalization_given: bool
) -> Network:
    """The deterministic actor of a PPO, A2C, DQN, SAC, TD3 or DDPG model."""
    refuse_inflation(file, source)
    try:
        with zipfile.ZipFile(file) as archive:
            settings = msgspec.convert(json.loads(archive.read(SETTINGS)), _Settings)
            weights = io.BytesIO(archive.read(WEIGHTS))
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"The policy {source} is damaged or cut short: {error}") from None
    options = settings.policy_kwargs
    if settings.policy_class.module not in FAMILIES or "features_extractor_class" in options:
        raise InputError(f"{source} has a custom policy or feature extractor. {FROM_PYTHON}")
    seen = settings.observation_space
    if seen.dtype == "uint8" and isinstance(seen.shape, list) and len(seen.shape) == 3:
        raise InputError(f"{source} takes images, which it rescales. {FROM_PYTHON}")
    prefixes, default = FAMILIES[settings.policy_class.module]
    # Off-policy algorithms keep this observation always, the others under VecNormalize alone.
    if default == "tanh" and settings.normalized is not None and not normalization_given:
        raise InputError(
            f"{source} was trained on normalised observations, and does not hold the statistics. "
            "From Python, call load_policy(file, normalization=your VecNormalize).save(path), "
            "then use that path. If only rewards were normalised, pass normalization=False."
        )
    tensors = read_checkpoint(weights, source)
    layers = _layers(tensors, prefixes, source)
    recorded = _activation(options.get("activation_fn"), default, source)
    if activation not in (None, recorded):
        raise InputError(
            f"{source} records the activation {recorded}, not {activation}. Leave out --activation."
        )
    squashed = prefixes[-1] == "actor.mu." or str(options.get("squash_output")) == "True"
    info = PolicyInfo(source, _action_mode(settings.action_space.type, squashed, source))
    if "actor.mu.0.weight" in tensors and "actor.latent_pi." in prefixes:
        raise InputError(f"{source} is SAC with state-dependent exploration. {FROM_PYTHON}")
    return Network(tuple(w for w, _ in layers), tuple(b for _, b in layers), recorded, info)


def as_layers(policy: PredictPolicy) -> Network:
    """A live model's actor, by way of its own file format."""
    if not hasattr(policy.model, "policy_class"):
        raise InputError(
            f"The policy {policy.info.source} only predicts, so its weights cannot be changed."
        )
    content = io.BytesIO()
    policy.model.save(content)
    network = read_archive(content, policy.info.source, None, True)
    return replace(network, normalization=policy.normalization)


def normalized(policy: Policy, statistics: object) -> Policy:
    """`policy` behind a VecNormalize, a (mean, variance) pair, or False for none."""
    if statistics is False or getattr(statistics, "norm_obs", True) is False:
        return policy
    if not isinstance(policy, Network | PredictPolicy) or policy.normalization:
        raise InputError(
            f"The policy {policy.info.source} cannot take a normalisation: it has one, or is "
            "neither a layered network nor a model with predict."
        )
    given: Any = statistics
    try:
        if hasattr(given, "obs_rms"):
            mean, variance, limit = given.obs_rms.mean, given.obs_rms.var, given.clip_obs
        else:
            (mean, variance), limit = given, np.inf
        mean, variance = np.array(mean, float).ravel(), np.array(variance, float).ravel()
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "normalization takes a VecNormalize of flat observations or a (mean, variance) pair, "
            f"not a {type(statistics).__name__}. A pickle file is never opened."
        ) from None
    variance = variance + getattr(given, "epsilon", 1e-8)
    if mean.shape != variance.shape or not (np.isfinite(mean + variance) & (variance > 0)).all():
        raise InputError("normalization needs one finite mean and variance for each input.")
    scale = np.sqrt(variance)
    return replace(
        policy, normalization=Normalization(mean, scale, np.full(len(mean), limit, float))
    )


def _layers(tensors: Tensors, prefixes: tuple[str, ...], source: str) -> list[tuple[Array, Array]]:
    names = [name for prefix in prefixes for name in tensors if name.startswith(prefix)]
    weights = [name for name in names if name.endswith(".weight")]
    biases = [name.removesuffix("weight") + "bias" for name in weights]
    plain = weights and set(names) == {*weights, *biases}
    if not plain or any("features_extractor" in name or "shared_net" in name for name in tensors):
        raise InputError(f"{source} is not a plain layered network. {FROM_PYTHON}")
    return [(tensors[weight], tensors[bias]) for weight, bias in zip(weights, biases, strict=True)]


def _activation(recorded: object, default: str, source: str) -> str:
    if recorded is None:
        return default
    known = {name.replace("_", ""): name for name in ACTIVATIONS}
    match = re.fullmatch(r"<class 'torch\.nn\.modules\.activation\.(\w+)'>", str(recorded))
    if not match or match[1].lower() not in known:
        raise InputError(f"{source} uses the activation {recorded}. {FROM_PYTHON}")
    return known[match[1].lower()]


def _action_mode(space: str, squashed: bool, source: str) -> ActionMode:
    if space.endswith(".Discrete'>"):
        return "argmax"
    if space.endswith(".Box'>"):
        return "tanh" if squashed else "direct"
    raise InputError(f"{source} has the action space {space}, and only Box and Discrete are read.")
