"""Matrix-vector units in DSPs."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property

from amaranth.hdl import Cat, Module
from amaranth.lib.wiring import In, Out

from hwgen.blocks import mac
from hwgen.blocks.adders import AdderTree, Term
from hwgen.blocks.packing import MIN_DSP_PRODUCT_BITS, Packing
from hwgen.blocks.registers import delay_cost, delayed, line_cost, named
from hwgen.dataflow.hardware.dots import Dots, KernelPorts
from hwgen.dataflow.hardware.signals import pieces, vector
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.numerics import IntFormat, ceil_div
from hwgen.parts import Resources

#: Longer cascades would delay their weights in SRLs, which cost more than the adders saved.
CASCADE = 4
#: The most weights that are packed into one DSP.
MOST_PACKED = 8
#: At a fast clock, a packing's guard bits must come from one Booth digit.
_FAST_GUARD_BITS = 2


@dataclass(frozen=True)
class DspColumn(Block):
    """Dot products that are packed into the same DSPs, in short cascades. `a` comes skewed."""

    packing: Packing
    length: int
    bits: int

    @cached_property
    def _tree(self) -> AdderTree:
        cascades = ceil_div(self.length, self.packing.terms)
        terms = (Term(self.packing.product * self.packing.terms),) * cascades
        return AdderTree(terms, self.bits, self._is_deep)

    @property
    def _is_deep(self) -> bool:
        """If so, a register stands between the DSPs and the logic that separates their lanes."""
        return self.packing.fabric.deep

    @property
    def delays(self) -> list[int]:
        """The skew of each term's operands, in cycles. All cascades end in the same cycle."""
        terms = self.packing.terms
        return [(index - self.length) % terms + 1 for index in range(self.length)]

    @property
    def latency(self) -> int:
        cascade = self.packing.terms + mac.Mac.LATENCY + self._is_deep
        return cascade + mac.Unpack.LATENCY + self._tree.latency

    def ports(self) -> KernelPorts:
        packing = self.packing
        return KernelPorts(
            a=In(vector(packing.activation, self.length)),
            w=In(vector(packing.weight, packing.count * self.length)),
            o=Out(vector(IntFormat(self.bits, False), packing.count)),
        )

    def submodules(self) -> Submodules:
        return {
            "pack": [mac.Pack(self.packing)] * self.length,
            "mac": [mac.Mac(self.packing)] * self.length,
            "unpack": [mac.Unpack(self.packing)] * len(self._tree.terms),
        }

    def build(self, m: Module, io: KernelPorts, inner: Instances) -> None:
        packing, weights = self.packing, pieces(io.w, self.packing.weight.bits)
        packs, cells = inner.each("pack", mac.Pack.Ports), inner.each("mac", mac.Mac.Ports)
        unpacks = inner.each("unpack", mac.Unpack.Ports)
        unconnected = iter(unpacks)
        for index, (a, delay) in enumerate(zip(io.a, self.delays, strict=True)):
            pack, cell = packs[index], cells[index]
            m.d.comb += pack.i.eq(Cat(weights[index :: self.length]))
            # A DSP's two input registers share a reset, so with one it leaves the RAM's alone.
            w = delayed(m, pack.o, f"w{index}", delay, reset=self._is_deep and delay == 1)
            m.d.comb += [cell.a.eq(a), cell.w.eq(w)]
            m.d.comb += cell.i.eq(cells[index - 1].o if index and delay > 1 else 0)
            if delay == packing.terms:
                ends = delayed(m, cell.o, "cascade", self._is_deep, ends_in_flop=True)
                m.d.comb += next(unconnected).i.eq(Cat(mac.windows(m, packing, ends)))
        sums = [
            self._tree.build(m, [unpack.o[lane] for unpack in unpacks], f"lane{lane}_sum")
            for lane in range(packing.count)
        ]
        m.d.comb += io.o.eq(Cat(sums))

    def _stages_in_fabric(self, delay: int) -> int:
        """The stages of a weight's delay line that the DSP does not absorb."""
        absorbs = mac.fabric_weight_bits(self.packing) < mac.weight_register_bits(self.packing)
        return max(delay - 2 * absorbs, 0)

    def joined_line_cost(self) -> Resources:
        """The change in cost where the register that drives `w` lengthens the delay lines."""
        packing, fabric, cost = self.packing, self.packing.fabric, Resources()
        # Only the bits that `Pack` passes on unchanged follow that register directly.
        signed_bits = packing.weight.bits - (packing.count > 1)
        bits = signed_bits if packing.weight.signed else mac.weight_register_bits(packing)
        for stages, count in Counter(map(self._stages_in_fabric, self.delays)).items():
            cost += (line_cost(bits, stages, fabric) - delay_cost(bits, stages, fabric)) * count
        return cost

    def own_cost(self) -> Resources:
        packing, skew = self.packing, Resources()
        whole, left = mac.weight_register_bits(packing), mac.fabric_weight_bits(packing)
        for delay, count in Counter(self.delays).items():
            flops = Resources(ff=(whole - left) * self._stages_in_fabric(delay))
            skew += (delay_cost(left, delay, packing.fabric) + flops) * count
        registers = Resources(ff=mac.sums_layout(packing).size) * self._is_deep
        ends = (mac.windows_cost(packing) + registers) * len(self._tree.terms)
        return skew + ends + self._tree.cost() * packing.count


@cache
def _best_packing(single: Packing, most: int) -> Packing:
    options = [single, *filter(None, [mac.densest(single, most)])]
    if single.fabric.deep:
        packed = filter(None, map(single.with_lanes, range(2, most + 1)))
        options = [single, *(p for p in packed if p.guard <= _FAST_GUARD_BITS)]
    return min(options, key=lambda p: (mac.cell_cost(p).lut + mac.LUTS_PER_DSP) / p.count)


class DspDots(Dots):
    """Dot products in DSPs, with as many weights packed into each as pays."""

    @cached_property
    def columns(self) -> list[DspColumn]:
        terms = ceil_div(self.length, ceil_div(self.length, CASCADE))
        read_bits = min(self.bits, MIN_DSP_PRODUCT_BITS)
        single = Packing(self.activation, self.weight, terms, self.fabric, read_bits=read_bits)
        columns: list[DspColumn] = []
        while (left := self.count - sum(column.packing.count for column in columns)) > 0:
            best = _best_packing(single, min(left, MOST_PACKED))
            columns += [DspColumn(best, self.length, self.bits)] * (left // best.count)
        return columns

    @property
    def latency(self) -> int:
        return self.columns[0].latency

    def submodules(self) -> Submodules:
        return {"column": self.columns}

    def build(self, m: Module, io: KernelPorts, inner: Instances) -> None:
        pairs = enumerate(zip(io.a, self.columns[0].delays, strict=True))
        skewed = Cat(delayed(m, a, f"a{index}", delay) for index, (a, delay) in pairs)
        self._connect_columns(m, io, inner, named(m, skewed, "skewed"))

    def own_cost(self) -> Resources:
        column, bits = self.columns[0], self.activation.bits
        left = bits - mac.absorbed_activation_bits(column.packing)
        return Resources(ff=sum(min(n, 2) * left + max(n - 2, 0) * bits for n in column.delays))
