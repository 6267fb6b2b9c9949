"""The command line that repeats a call."""

import os
import shlex
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dsmr_formal.policies.policy import Policy


def command_line(name: str, /, *arguments: str, **options: object) -> str:
    """`dsmr-formal NAME ...`. None and False are left out, and a list repeats its option."""
    words = ["dsmr-formal", name, *arguments]
    for option, given in options.items():
        flag = f"--{option.replace('_', '-')}"
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words += [flag, os.fspath(value) if isinstance(value, os.PathLike) else str(value)]
    return shlex.join(words)


def policy_options(policy: "Policy") -> dict[str, object]:
    """The options that load the policy's file again."""
    return {"policy": policy.info.source, **policy.info.options}


def described(command: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The `command` that repeats a call, and the `settings` that it gives."""
    used = {k: v for k, v in settings.items() if v is not None and v is not False and v != []}
    return {"command": command_line(command, **used), "settings": used}
