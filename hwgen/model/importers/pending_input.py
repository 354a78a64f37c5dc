"""A graph input whose order and integers are not settled yet."""

from dataclasses import dataclass

import numpy as np

from hwgen.model.graph import Input, Node, Step
from hwgen.numerics import Span
from hwgen.util.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class UnorderedInput(Input):
    """An input, until the first layer decides in which order the host sends a frame."""

    #: What the model calls it.
    port: str = ""


@dataclass
class PendingInput:
    """A graph input under construction. Its first quantizer sets its node and host steps."""

    name: str
    size: tuple[int, int, int]
    is_ordered: bool
    #: The host steps that bring a frame into that order.
    layout: tuple[Step, ...]
    node: Node | None = None
    steps: tuple[Step, ...] = ()

    def enter(self, steps: tuple[Step, ...], values: Span) -> Node:
        if self.node is None:
            unordered = UnorderedInput(self.size, values, self.name)
            self.node = Input(self.size, values) if self.is_ordered else unordered
            self.steps = steps
        elif _comparable(steps) != _comparable(self.steps):
            raise InputError("the input is quantized in two ways; quantize it once")
        return self.node


def _comparable(steps: tuple[Step, ...]) -> list:
    return [(s.operation, s.sources, [np.asarray(c).tolist() for c in s.constants]) for s in steps]
