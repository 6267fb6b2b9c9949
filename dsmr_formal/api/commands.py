"""The command line that repeats a call."""

import os
import shlex


def command_line(name: str, *arguments: str, **options: object) -> str:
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
