"""Turns whatever a user brings into a Policy."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import safetensors

from dsmr_formal.errors import InputError
from dsmr_formal.files import require_file
from dsmr_formal.policies import baselines, native, state_dict
from dsmr_formal.policies.foreign import FunctionPolicy, ModulePolicy, OnnxPolicy
from dsmr_formal.policies.network import ACTIVATIONS, Network
from dsmr_formal.policies.policy import Policy, PolicyInfo
from dsmr_formal.policies.table import TablePolicy

POLICY_FILE = "policy.safetensors"


def load_policy(
    source: object,
    *,
    activation: str | None = None,
    key: str | None = None,
    normalization: object = None,
) -> Policy:
    """A policy from a file, run folder, state dict, module, model with `predict`, or function.

    A state dict records no `activation`. `key` picks one network in a checkpoint with several.
    `normalization` is what observations went through in training: a VecNormalize, a (mean,
    variance) pair, or False for nothing. Loading a file never runs code from it.
    """
    policy = _load(source, activation and activation.lower(), key, normalization is not None)
    if normalization is None and isinstance(policy, baselines.PredictPolicy):
        normalization = getattr(source, "get_vec_normalize_env", lambda: None)()
    return policy if normalization is None else baselines.normalized(policy, normalization)


def _load(source: object, activation: str | None, key: str | None, normalized: bool) -> Policy:
    if isinstance(source, str | os.PathLike):
        return _load_file(Path(source), activation, key, normalized)
    if isinstance(source, Policy):
        return source
    if isinstance(source, Mapping):
        name = "a state dict"
        return state_dict.find_network(state_dict.tensors_in(source, name), name, activation, key)
    if callable(getattr(source, "predict", None)):
        return baselines.PredictPolicy(source, PolicyInfo(f"model {type(source).__name__}"))
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.nn.Module):
        return ModulePolicy(source, PolicyInfo(f"module {type(source).__name__}"))
    if callable(source):
        name = getattr(source, "__name__", type(source).__name__)
        return FunctionPolicy(source, PolicyInfo(f"function {name}"))
    raise InputError(
        f"A {type(source).__name__} is no policy. Pass a file, a torch.nn.Module, a model with "
        "predict, or a function from a batch of observations to scores."
    )


def as_network(policy: Policy) -> Network:
    """The policy as layers whose weights can be changed."""
    if isinstance(policy, Network):
        return policy
    if isinstance(policy, baselines.PredictPolicy):
        return baselines.as_layers(policy)
    if isinstance(policy, ModulePolicy):
        source = policy.info.source
        tensors = state_dict.tensors_in(policy.module.state_dict(), source)
        for activation in ACTIVATIONS:
            with suppress(InputError):
                network = state_dict.find_network(tensors, source, activation, None)
                sizes = np.geomspace(0.1, 100, 512)[:, None]
                probe = sizes * np.random.default_rng(0).normal(size=(512, network.sizes[0]))
                ours, theirs = network.outputs(probe), policy.outputs(probe)
                room = 1e-4 * np.abs(ours).max(axis=1, keepdims=True)
                logs = ours - np.logaddexp.reduce(ours, axis=1, keepdims=True)
                # A softmax at the end changes no choice.
                for outputs in (ours, logs, np.exp(logs)):
                    if ours.shape == theirs.shape and (np.abs(outputs - theirs) <= room).all():
                        choosing = replace(network.info, action_mode="argmax")
                        return network if outputs is ours else replace(network, info=choosing)
    raise InputError(
        f"The policy {policy.info.source} is not a plain layered network, so its weights cannot "
        "be changed. Pass linear layers with one activation function, or their state dict."
    )


def _load_file(path: Path, activation: str | None, key: str | None, normalized: bool) -> Policy:
    if (path / POLICY_FILE).is_file():
        path /= POLICY_FILE
    path = require_file(path, "policy", state_dict.POLICY_LIMIT_MB)
    source = str(path)
    if path.suffix.lower() == ".onnx":
        return OnnxPolicy(path.resolve(), PolicyInfo(source))
    if path.suffix.lower() == ".safetensors":
        return _load_safetensors(path, activation, key)
    if baselines.is_archive(path):
        return baselines.read_archive(path, source, activation, normalized)
    tensors = state_dict.read_checkpoint(path, source)
    return state_dict.find_network(tensors, source, activation, key)


def _load_safetensors(path: Path, activation: str | None, key: str | None) -> Policy:
    source = str(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if native.FORMAT_KEY not in metadata:
            return state_dict.find_network(tensors, source, activation, key, ordered=False)
        info = native.read_info(source, metadata)
        if metadata["kind"] == "table":
            return TablePolicy(tensors["states"], tensors["actions"], info)
        if activation not in (None, metadata["activation"]):
            raise InputError(
                f"{source} records the activation {metadata['activation']}, not {activation}. "
                "Leave out --activation."
            )
        return Network.from_tensors(tensors, metadata["activation"], info)
    except KeyError as error:
        raise InputError(f"The policy {source} is damaged: it lacks {error}.") from None
    except (safetensors.SafetensorError, msgspec.DecodeError, TypeError) as error:
        raise InputError(f"The policy {source} is damaged or cut short: {error}") from None
