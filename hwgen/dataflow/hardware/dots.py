"""Matrix-vector units: several dot products with one vector of activations, in every cycle."""

from dataclasses import dataclass

import numpy as np
from amaranth.hdl import Cat, Module, Signal, Value, ValueLike
from amaranth.lib.data import View
from amaranth.lib.wiring import In, Out

from hwgen.dataflow.hardware.signals import pieces, vector
from hwgen.hdl.block import Block, Instances
from hwgen.hdl.record import ABSENT, Record
from hwgen.numerics import IntFormat
from hwgen.parts import Fabric


class KernelPorts(Record):
    """The ports of a datapath that reduces a new vector in every cycle, with no handshake."""

    #: The activations.
    a: Signal | View
    #: The weights, unless they are constants of the circuit or there are none.
    w: Signal | View = ABSENT
    #: The results, a fixed number of cycles after `a`.
    o: Signal | View


@dataclass(frozen=True)
class Dots(Block):
    """Computes `count` dot products of `length` terms, modulo `2**bits`, in `latency` cycles."""

    activation: IntFormat
    weight: IntFormat
    length: int
    count: int
    bits: int
    fabric: Fabric

    #: How many cycles after `a` the weights must come.
    WEIGHT_LAG = 0
    #: Whether the weights are part of the circuit, which then has no port `w`.
    FIXED = False

    @property
    def latency(self) -> int:
        raise NotImplementedError

    @classmethod
    def encode(cls, weights: np.ndarray) -> np.ndarray:
        """The values to put on the port `w` for rows of `length` weights."""
        return weights

    @classmethod
    def sum_offset(cls, weights: np.ndarray, activation: IntFormat) -> np.ndarray:
        """For each row of weights, the result minus the true dot product. The bias removes it."""
        return np.zeros(len(weights), int)

    def ports(self) -> KernelPorts:
        return KernelPorts(
            a=In(vector(self.activation, self.length)),
            w=ABSENT if self.FIXED else In(vector(self.weight, self.count * self.length)),
            o=Out(vector(IntFormat(self.bits, False), self.count)),
        )

    def _unsigned(self, a: ValueLike) -> list[Value]:
        """Each activation minus the minimum of its format: offset binary, if it is signed."""
        values = pieces(a, self.activation.bits)
        return [Cat(x[:-1], ~x[-1]) for x in values] if self.activation.signed else values

    def _connect_columns(self, m: Module, io: KernelPorts, inner: Instances, shared: Value) -> None:
        """Broadcasts `shared` to the columns, slices `w` among them, and joins their results."""
        columns = inner.each("column", KernelPorts)
        weights, low = Value.cast(io.w), 0
        for column in columns:
            size = len(Value.cast(column.w))
            m.d.comb += [column.a.eq(shared), column.w.eq(weights[low : low + size])]
            low += size
        m.d.comb += io.o.eq(Cat(column.o for column in columns))
