"""The layout of Verilog text: comments, and lines of a limited width."""

import inspect
import textwrap
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any

from amaranth.lib import data

from hwgen.hdl.block import Block

INDENT = "  "
LINE_WIDTH = 100


@lru_cache(maxsize=1 << 10)
def _wrapped(line: str) -> list[str]:
    return textwrap.wrap(line, LINE_WIDTH - 3) or [""]


def comment_lines(text: str) -> list[str]:
    plain = text.encode("ascii", "replace").decode()
    wrapped = [_wrapped(line) for line in plain.splitlines()]
    return [f"// {line}".rstrip() for lines in wrapped for line in lines]


def block_comment(block: Block) -> str:
    """The first paragraph of the block's docstring, then its parameters."""
    summary = " ".join((inspect.getdoc(block) or "").split("\n\n")[0].split())
    shown: list[str] = [f.name for f in fields(block) if f.repr] if is_dataclass(block) else []
    values = {name: " ".join(str(getattr(block, name)).split()) for name in shown}
    # Some tools take a comment's first word for a directive, so no line starts with a value.
    return "\n".join([summary, *(f"  {name}: {value[:80]}" for name, value in values.items())])


def port_comment(shape: Any) -> str:
    """The fields of a struct or array port, highest first."""
    if isinstance(shape, data.ArrayLayout):
        return f"{shape.length} x {port_comment(shape.elem_shape) or shape.size // shape.length}"
    if isinstance(shape, data.StructLayout):
        parts = [f"{name}:{port_comment(f.shape) or f.width}" for name, f in shape if f.width]
        return f"{{{', '.join(parts[::-1])}}}"
    return ""


def folded(line: str) -> list[str]:
    margin = line[: len(line) - len(line.lstrip())] + 2 * INDENT
    if len(line) <= LINE_WIDTH:
        return [line]
    options = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.wrap(line, LINE_WIDTH, subsequent_indent=margin, **options)  # type: ignore[arg-type]
