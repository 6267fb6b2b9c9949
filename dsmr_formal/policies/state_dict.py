"""Finds the layered network in a torch state dict or checkpoint."""

import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np

from dsmr_formal.arrays import Array
from dsmr_formal.errors import InputError
from dsmr_formal.policies.network import ACTIVATIONS, Network
from dsmr_formal.policies.policy import PolicyInfo

POLICY_LIMIT_MB = 512
MOST_ENTRIES = 100_000
MOST_LAYERS = 64
Tensors = dict[str, Array]


def refuse_inflation(archive: Path | IO[bytes], source: str) -> None:
    """Refuse a zip archive that unpacks to more than a policy file may hold."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as opened:
            if sum(entry.file_size for entry in opened.infolist()) > POLICY_LIMIT_MB * 2**20:
                raise InputError(f"{source} unpacks to more than {POLICY_LIMIT_MB} MB.")
    if not isinstance(archive, Path):
        archive.seek(0)


def read_checkpoint(file: Path | IO[bytes], source: str) -> Tensors:
    """Every tensor of a `torch.save` file under its dotted path. No code in the file runs."""
    import torch

    try:
        refuse_inflation(file, source)
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:  # A damaged file fails in torch with almost any exception.
        if "TorchScript" in str(error) or (
            isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        ):
            raise InputError(
                f"{source} holds a pickled module or other Python objects, and loading those "
                "would run their code. Save the weights alone: "
                "torch.save(model.state_dict(), path)"
            ) from None
        raise InputError(
            f"{source} is damaged, cut short or no policy file. A policy is a safetensors, "
            "torch state dict, ONNX or stable-baselines3 zip file."
        ) from None
    return tensors_in(content, source)


def tensors_in(content: object, source: str) -> Tensors:
    """The floating-point tensors in nested dicts and lists, without an optimiser's state."""
    import torch

    tensors: Tensors = {}
    room = POLICY_LIMIT_MB * 2**20
    pending: list[tuple[str, Any]] = [("", content)]
    for _ in range(MOST_ENTRIES):
        if not pending:
            return tensors
        path, value = pending.pop()
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            room -= 4 * value.numel()  # A small file can hold a huge view of one number.
            if room < 0:
                break
            precision = torch.promote_types(value.dtype, torch.float32)
            tensors[path[1:]] = value.detach().to_dense().to("cpu", precision).numpy().copy()
        elif isinstance(value, Mapping) and "param_groups" not in value:
            pending += [(f"{path}.{key}", item) for key, item in value.items()][::-1]
        elif isinstance(value, list | tuple) and value and not isinstance(value[0], int | float):
            pending += [(f"{path}.{key}", item) for key, item in enumerate(value)][::-1]
    raise InputError(
        f"{source} holds more than {MOST_ENTRIES:,} entries or {POLICY_LIMIT_MB} MB. "
        "Save the network's state dict alone."
    )


def find_network(
    tensors: Tensors, source: str, activation: str | None, key: str | None, *, ordered: bool = True
) -> Network:
    """The one network in `tensors`, or under `key`. `ordered`: the dict kept its author's order."""
    candidates = _candidates(tensors, "", ordered)
    if key is not None:
        if not _under(tensors, key):
            known = f" It has: {', '.join(candidates)}." if any(candidates) else ""
            raise InputError(f"{source} has nothing under --key {key}.{known}")
        candidates = _candidates(tensors, key, ordered)
    if len(candidates) > 1:
        raise InputError(
            f"{source} holds several networks or parts: {', '.join(candidates)}. If one is the "
            f"whole policy, choose it, as in --key {next(iter(candidates))}. If they work "
            "together, export the model to ONNX."
        )
    if not candidates:
        shapes = ", ".join(f"{name} {t.shape}" for name, t in islice(tensors.items(), 12))
        raise InputError(
            f"{source} is not a plain layered network whose order of layers is clear (it holds "
            f"{shapes or 'no weights'}). Export the model to ONNX, or pass it from Python."
        )
    (layers,) = candidates.values()
    if activation is None and len(layers) > 1:
        raise InputError(
            f"{source} does not record its activation function. Add it, as in --activation relu "
            f"(one of {', '.join(ACTIVATIONS)})."
        )
    weights, biases = zip(*layers, strict=True)
    options = {name: text for name, text in (("activation", activation), ("key", key)) if text}
    return Network(weights, biases, activation or "relu", PolicyInfo(source, options=options))


def _under(tensors: Tensors, prefix: str) -> Tensors:
    return {n: t for n, t in tensors.items() if not prefix or n.startswith(f"{prefix}.")}


def _candidates(
    tensors: Tensors, prefix: str, ordered: bool
) -> dict[str, list[tuple[Array, Array]]]:
    """The layers under `prefix`, or else those of each network further in."""
    inside = _under(tensors, prefix)
    if layers := _layers(inside, ordered):
        return {prefix: layers}
    depth = prefix.count(".") + 1 if prefix else 0
    groups = dict.fromkeys(
        ".".join(name.split(".")[: depth + 1])
        for name, tensor in inside.items()
        if tensor.ndim > 1 and name.count(".") > depth + 1
    )
    found: dict[str, list[tuple[Array, Array]]] = {}
    for group in groups if len(groups) <= MOST_LAYERS and depth < 8 else ():
        found |= _candidates(inside, group, ordered)
    # What stands beside a lone network (a normaliser, a head) may be part of the policy.
    if len(found) == 1 and any(
        tensor.size > 1 and name not in _under(inside, *found) and "log_std" not in name
        for name, tensor in inside.items()
    ):
        return found | {"(other tensors)": []}
    return found


def _layers(tensors: Tensors, ordered: bool) -> list[tuple[Array, Array]] | None:
    """(weight, bias) from input to output, if the tensors are exactly one chain of layers."""
    # A Gaussian policy's spread plays no part in its deterministic action.
    names = [name for name in tensors if "log_std" not in name and "logstd" not in name]
    layers: dict[str, tuple[Array, Array]] = {}
    unused = set(names)
    for name, following in zip(names, [*names[1:], ""], strict=True):
        weight = tensors[name]
        if weight.ndim != 2:
            continue
        bias = "bias".join(name.rsplit("weight", 1))
        if bias == name or (bias not in tensors and "weight" not in following):
            bias = following if "weight" not in name or "bias" in following else ""
        if bias in unused and tensors[bias].shape == weight.shape[:1]:
            layers[name] = weight, tensors[bias]
            unused -= {name, bias}
        else:
            layers[name] = weight, np.zeros(len(weight), weight.dtype)
            unused.remove(name)
    if unused or not 0 < len(layers) <= MOST_LAYERS:
        return None
    order = _order({name: weight.shape for name, (weight, _) in layers.items()}, ordered)
    return [layers[name] for name in order] if order else None


def _order(shapes: dict[str, tuple[int, ...]], ordered: bool) -> list[str] | None:
    """By number where names differ in numbers only, else as saved, else as the shapes force."""

    def chains(order: list[str]) -> bool:
        return all(shapes[a][0] == shapes[b][1] for a, b in pairwise(order))

    def completions(order: list[str]) -> Iterator[list[str]]:
        if len(order) == len(shapes):
            yield order
        for name in shapes:
            if name not in order and chains([*order[-1:], name]):
                yield from completions([*order, name])

    if len({re.sub(r"\d+", "0", name) for name in shapes}) == 1:
        numbered = sorted(shapes, key=lambda name: [int(n) for n in re.findall(r"\d+", name)])
        if chains(numbered):
            return numbered
    if ordered and chains(list(shapes)):
        return list(shapes)
    forced = list(islice(completions([]), 2)) if len(shapes) <= 8 else []
    return forced[0] if len(forced) == 1 else None
