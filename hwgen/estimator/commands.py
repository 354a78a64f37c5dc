"""A design's options as the flags and commands that reports advise."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hwgen.tools.shell import typed


def flags(options: Mapping[str, Any]) -> Iterator[str]:
    """A tuple repeats its flag. None and False give no flag."""
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, tuple) else (given,):
            if value is True:
                yield flag
            elif value is not None and value is not False:
                yield from (flag, str(value))


def generate_command(family: str, model: str | Path, options: Mapping[str, Any]) -> str:
    return typed("hwgen", "generate", family, model, *flags(options))
