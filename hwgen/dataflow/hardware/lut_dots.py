"""Matrix-vector units in LUTs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from hwgen.blocks.adders import AdderTree, Term
from hwgen.blocks.registers import add_logic, delayed, named
from hwgen.dataflow.hardware.dots import Dots, KernelPorts
from hwgen.dataflow.hardware.signals import pieces, vector
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.numerics import IntFormat, Span
from hwgen.parts import Fabric, Resources


@dataclass(frozen=True)
class LutColumn(Block):
    """One dot product in LUTs, by distributed arithmetic on pairs of activations.

    For each bit of two weights, an adder row adds neither activation, one, or their sum, and takes
    one 6-input LUT a bit. `a` holds the activations, then the sum of each pair.
    """

    activation_bits: int
    weight: IntFormat
    length: int
    bits: int
    fabric: Fabric

    @cached_property
    def _runs(self) -> list[range]:
        """The activations whose rows are summed in one cycle."""
        size = 8 if self.fabric.lut_inputs >= 6 else 4
        return [range(low, min(low + size, self.length)) for low in range(0, self.length, size)]

    @cached_property
    def _tree(self) -> AdderTree:
        most, top = (1 << self.activation_bits) - 1, self.weight.bits - self.weight.signed
        spans = [Span(0, most * len(run)) for run in self._runs]
        terms = (Term(span, bit, bit == top) for bit in range(self.weight.bits) for span in spans)
        return AdderTree(tuple(terms), self.bits, self.fabric.deep)

    @cached_property
    def delays(self) -> list[int]:
        """The skew of each activation. At a fast clock, each adder of a run has its own cycle."""
        places = (index - run.start for run in self._runs for index in run)
        return [max(place // 2 - 1, 0) * self.fabric.deep for place in places]

    @property
    def latency(self) -> int:
        return max(self.delays) + 1 + self._tree.latency

    def ports(self) -> KernelPorts:
        shared = self.length * self.activation_bits + self.length // 2 * (self.activation_bits + 1)
        return KernelPorts(a=In(shared), w=In(vector(self.weight, self.length)), o=Out(self.bits))

    def build(self, m: Module, io: KernelPorts, inner: Instances) -> None:
        bits, weights, values = self.activation_bits, Value.cast(io.w), []
        singles = pieces(io.a[: self.length * bits], bits)
        sums = pieces(io.a[self.length * bits :], bits + 1)
        for bit in range(self.weight.bits):
            chosen = [weights[index * self.weight.bits + bit] for index in range(self.length)]
            chosen = [
                delayed(m, each, f"w{index}_bit{bit}", delay, ends_in_flop=delay > 1)
                for index, (each, delay) in enumerate(zip(chosen, self.delays, strict=True))
            ]
            for run in self._runs:
                total = None
                for k in run[::2]:
                    if self.delays[k]:
                        total = delayed(m, total, "so_far")
                    row = Mux(chosen[k], singles[k], 0)
                    if k + 1 < self.length:
                        row = Mux(chosen[k + 1], Mux(chosen[k], sums[k // 2], singles[k + 1]), row)
                    reach = ((1 << bits) - 1) * (min(k + 2, self.length) - run.start)
                    if total is not None:
                        row = named(m, add_logic(total, row, reach.bit_length()), "total")
                    total = row
                wait = max(self.delays) - self.delays[run[-1]]
                name = f"bit{bit}_from{run.start}"
                values.append(delayed(m, total, name, wait + 1, ends_in_flop=wait > 0))
        m.d.comb += io.o.eq(self._tree.build(m, values))

    def own_cost(self) -> Resources:
        rows = (self.length * self.activation_bits + self.length // 2 * 2 + 1) / 2
        rows += self.length % 2 * self.activation_bits / 2
        luts = rows * self.weight.bits * (1 if self.fabric.lut_inputs >= 6 else 2.5)
        flops = sum(term.span.format.bits for term in self._tree.terms) * (max(self.delays) + 1)
        flops += sum(self.delays) * self.weight.bits
        return Resources(lut=luts, ff=flops) + self._tree.cost()


class LutDots(Dots):
    """Dot products in LUTs and carry chains. They share the sums of pairs of activations."""

    WEIGHT_LAG = 1

    @cached_property
    def _column(self) -> LutColumn:
        return LutColumn(self.activation.bits, self.weight, self.length, self.bits, self.fabric)

    @property
    def latency(self) -> int:
        return 1 + self._column.latency

    @classmethod
    def sum_offset(cls, weights: np.ndarray, activation: IntFormat) -> np.ndarray:
        return -activation.min * weights.sum(1)

    def submodules(self) -> Submodules:
        return {"column": [self._column] * self.count}

    def build(self, m: Module, io: KernelPorts, inner: Instances) -> None:
        values = self._unsigned(io.a)
        sums = [left + right for left, right in zip(values[::2], values[1::2], strict=False)]
        if any(delays := self._column.delays):
            pairs = zip([*values, *sums], [*delays, *delays[1::2]], strict=True)
            skewed = (delayed(m, x, "skewed", n + 1, ends_in_flop=n > 0) for x, n in pairs)
            shared = named(m, Cat(skewed), "shared")
        else:
            shared = delayed(m, Cat(*values, *sums), "shared")
        self._connect_columns(m, io, inner, shared)

    def own_cost(self) -> Resources:
        bits, pairs = self.activation.bits, self.length // 2
        luts = pairs * max(bits, 2) + self.length * self.activation.signed
        delays = self._column.delays
        skew = sum(delays) * bits + sum(delays[1::2]) * (bits + 1)
        return Resources(lut=luts, ff=self.length * bits + pairs * (bits + 1) + skew)
