"""A block's ports as the Verilog has them: flat, with one name each."""

from collections.abc import Iterator
from typing import Any

from amaranth.hdl import Const, Value
from amaranth.lib import wiring


def _flattened(signature: wiring.Signature, io: Any, *path: str) -> Iterator[Any]:
    """As `signature.flatten`, which spends most of its time on a new member for each port."""
    for name, member in signature.members.items():
        elements = [((*path, name), getattr(io, name))]
        for _ in member.dimensions:
            elements = [((*at, str(i)), x) for at, each in elements for i, x in enumerate(each)]
        for at, element in elements:
            if member.is_port:
                yield at, member, element
            else:
                yield from _flattened(member.signature, element, *at)


def flat_ports(io: Any) -> Iterator[tuple[str, wiring.Member, Value]]:
    """Each port that the Verilog has, with its name there."""
    for path, member, port in _flattened(io.signature, io):
        if len(value := Value.cast(port)) and not isinstance(value, Const):
            # A field of a stream's record is `step_rows`, not `step_payload_rows`.
            names = [*(name for name in path[:-1] if name != "payload"), path[-1]]
            yield "_".join(names), member, value
