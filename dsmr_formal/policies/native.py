"""The native policy file: safetensors with our metadata."""

import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from dsmr_formal.arrays import Array
from dsmr_formal.errors import InputError
from dsmr_formal.files import PathLike, write_file
from dsmr_formal.policies.policy import PolicyInfo

FORMAT = "1"
FORMAT_KEY = "dsmr_formal_format"


def write_native(
    path: PathLike, kind: str, tensors: dict[str, Array], info: PolicyInfo, **extra: str
) -> None:
    metadata = {
        FORMAT_KEY: FORMAT,
        "kind": kind,
        "action_mode": info.action_mode or "",
        "trained_on": json.dumps(dict(info.trained_on)),
        "command": info.command,
        **extra,
    }
    contiguous = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    write_file(Path(path), safetensors.numpy.save(contiguous, metadata))


def read_info(source: str, metadata: dict[str, str]) -> PolicyInfo:
    if metadata[FORMAT_KEY] != FORMAT:
        raise InputError(
            f"{source} has policy format {metadata[FORMAT_KEY]}, and this release reads format "
            f"{FORMAT}. Upgrade dsmr-formal."
        )
    fields = {
        "source": source,
        "action_mode": metadata["action_mode"] or None,
        "trained_on": msgspec.json.decode(metadata["trained_on"], type=dict[str, Any]),
        "command": metadata["command"],
    }
    return msgspec.convert(fields, PolicyInfo)
