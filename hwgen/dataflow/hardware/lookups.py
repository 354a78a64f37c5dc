"""Elementwise units whose input addresses a table: of thresholds, or of results.

As in `elementwise`, the names of the classes and of their submodules cannot change.
"""

from dataclasses import dataclass, field
from functools import cached_property

from amaranth.hdl import Cat, Module, Value

from hwgen.blocks.registers import delay_cost, delayed, named
from hwgen.dataflow.hardware.constants import ConstantMemory, Constants
from hwgen.dataflow.hardware.elementwise import ElementwiseUnit
from hwgen.dataflow.hardware.signals import count_cost, counter, elements, packed, pieces
from hwgen.hdl.block import Instances, Submodules
from hwgen.parts import Resources


@dataclass(frozen=True, eq=False)
class Search(ElementwiseUnit):
    """Multi-thresholding: counts the thresholds that each value reaches.

    It is a pipelined binary search, which finds one bit of the count at each level.
    """

    #: The thresholds by level, then lane. The last level also says which channels count downwards.
    levels: tuple[tuple[Constants, ...], ...] = field(repr=False)
    #: Added to the count.
    base: int

    @cached_property
    def _read_latencies(self) -> list[int]:
        return [max(lane.latency for lane in level) for level in self.levels]

    @property
    def _folds(self) -> int:
        return self.levels[0][0].depth

    @property
    def latency(self) -> int:
        return sum(self._read_latencies) + len(self.levels) + 1

    @property
    def wait(self) -> int:
        return self._read_latencies[0]

    def submodules(self) -> Submodules:
        return {f"level{index}_lane": level for index, level in enumerate(self.levels)}

    def build(self, m: Module, io: ElementwiseUnit.Ports, inner: Instances) -> None:
        fold, _ = counter(m, self._folds, io.valid, "fold")
        beat, found = Value.cast(io.i), [Cat()] * self.fmt.lanes
        for index, lag in enumerate(self._read_latencies):
            tables = inner.each(f"level{index}_lane", Constants.Ports)
            wait = lag + (index > 0)
            beat = delayed(m, beat, f"beat{index}", wait, ends_in_flop=self.fabric.deep)
            for lane, x in enumerate(elements(beat, self.fmt.element)):
                m.d.comb += tables[lane].address.eq(Cat(found[lane], fold))
                reached = x >= tables[lane].threshold[0]
                so_far = Cat(reached, delayed(m, found[lane], "earlier", lag * (index > 0)))
                if index == len(self.levels) - 1:
                    so_far ^= tables[lane].falling[0].replicate(len(so_far))
                found[lane] = delayed(m, so_far, f"found{index}")
            if len(fold) and index < len(self.levels) - 1:
                fold = delayed(m, fold, f"fold{index}", lag + 1)
        counts = packed((count + self.base if self.base else count for count in found), self.result)
        m.d.comb += io.o.eq(delayed(m, counts, "counts"))

    def own_cost(self) -> Resources:
        lanes, bits, cost = self.fmt.lanes, self.fmt.element.bits, count_cost(self._folds)
        for index, lag in enumerate(self._read_latencies):
            carried = self.fmt.width + index * lanes + (self._folds - 1).bit_length()
            wait = (lag + 1) * (index > 0)
            cost += delay_cost(carried, wait, self.fabric, ends_in_flop=self.fabric.deep)
            cost += Resources(lut=lanes * (0.75 * bits if lag else bits / 4), ff=lanes)
        return cost + Resources(lut=bool(self.base), ff=1) * (lanes * self.result.bits)


@dataclass(frozen=True, eq=False)
class Lookup(ElementwiseUnit):
    """Looks each value up in a table, by its low `index_bits`."""

    tables: tuple[Constants, ...] = field(repr=False)
    index_bits: int

    @property
    def latency(self) -> int:
        return ConstantMemory.LATENCY

    @property
    def _folds(self) -> int:
        return self.tables[0].depth >> self.index_bits

    def submodules(self) -> Submodules:
        return {"lane": self.tables}

    def build(self, m: Module, io: ElementwiseUnit.Ports, inner: Instances) -> None:
        fold, _ = counter(m, self._folds, io.valid, "fold")
        tables = inner.each("lane", Constants.Ports)
        for x, table in zip(pieces(io.i, self.fmt.element.bits), tables, strict=True):
            m.d.comb += table.address.eq(named(m, Cat(x[: self.index_bits], fold), "index"))
        m.d.comb += io.o.eq(Cat(table.entry for table in tables))

    def own_cost(self) -> Resources:
        return count_cost(self._folds)
