"""The `systolic` family: a bare array between AXI4-Stream ports."""

from dataclasses import replace
from math import ceil
from typing import ClassVar

import numpy as np

from hwgen.design import GoldenRun
from hwgen.interface import Arrays, Beats, DirectedTest, Flag, Interface, Job, SelfTest, StreamBus
from hwgen.numerics import pack_bits
from hwgen.parts import Resources
from hwgen.parts.resources import grouped
from hwgen.streams.design import StreamDesign
from hwgen.streams.layout import StreamLayout
from hwgen.systolic.array_design import ArrayDesign
from hwgen.systolic.directed import array_tests
from hwgen.systolic.output_stationary import OsArray
from hwgen.systolic.tiling import matmul_job
from hwgen.systolic.weight_stationary import WsArray
from hwgen.util.errors import refuse_unknown_arrays
from hwgen.util.reports import Report, Section

_REPORTED_AS = {
    "grid": "MAC grid",
    "accumulators": "accumulators",
    "a_skew": "input skew",
    "b_skew": "input skew",
    "a_register": "input registers",
    "b_register": "input registers",
    "result_queue": "result queue",
}
_Row = tuple[str, str, str]


class Systolic(StreamDesign, ArrayDesign):
    """A systolic array that multiplies streamed matrices of any size."""

    family: ClassVar[str] = "systolic"

    def core_breakdown(self) -> dict[str, Resources]:
        costs = grouped(self.array.breakdown().items(), _REPORTED_AS, "control")
        return {name: cost for name, cost in costs.items() if cost != Resources()}

    def accept(self, inputs: Arrays) -> Arrays:
        accepted = super().accept(inputs)
        refuse_unknown_arrays(inputs, accepted.keys())
        return accepted

    def golden(self, inputs: Arrays) -> Arrays:
        return {"c": self.product(inputs["a"], inputs["b"])}

    def core_interface(self) -> Interface:
        array, cols, x, c = self.array, self.cols, self.activation, self.accumulator
        a_ends = "ends a pass" if self.dataflow == "ws" else "ends K"
        weights = f"{cols} x {self.weight} weights" + " with positions" * bool(self.sparsity)
        streams = (
            StreamBus(
                "a", True, array.a_count * x.bits, f"{array.a_count} x {x} activations", a_ends
            ),
            StreamBus("b", True, cols * array.b_element.bits, weights, "ends K"),
            StreamBus(
                "c", False, cols * c.bits, f"{cols} x {c} results", "ends a tile", c.code.signed
            ),
        )
        error = Flag("error", "a packet had the wrong length; stays until reset", is_fault=True)
        return Interface(streams, flags=(error,), domains=array.geometry.domains)

    def core_job(self, inputs: Arrays) -> Job:
        return matmul_job(self.array, inputs["a"], inputs["b"], equal_tiles=bool(self.stream_width))

    def core_tests(self, rng: np.random.Generator) -> dict[str, DirectedTest]:
        return array_tests(self.array, self.core_interface())

    def core_self_test(self, rng: np.random.Generator) -> SelfTest:
        """Two whole tiles, side by side."""
        rows = min(self.rows, self.array.depth) if isinstance(self.array, WsArray) else self.rows
        inputs = self.random_operands(rng, rows, 2 * self.array.a_count + 1, 2 * self.cols)
        job, sums = self.core_job(inputs), self.accumulator.encode(self.golden(inputs)["c"])
        tiles = pack_bits(np.vstack(np.hsplit(sums, 2)), self.accumulator.bits)
        return SelfTest(job.steps, job.timeout, {"c": Beats.framed(tiles, [rows] * 2)})

    def stream_layouts(self) -> dict[str, StreamLayout]:
        array, cols = self.array, self.cols
        results = StreamLayout(self.accumulator.code, cols, cols, "header", answers="b")
        height = array.depth if isinstance(array, WsArray) else self.rows
        return {
            "a": StreamLayout(self.activation.code, array.a_count, array.a_count, "header"),
            "b": StreamLayout(array.b_element, cols, cols, "header"),
            "c": replace(results, burst=height, in_flight=array.latency // self.rows + 32),
        }

    def stream_traffic(self) -> dict[str, float]:
        """For the tallest tiles. The results' share depends on K, which `core_report` says."""
        array = self.array
        if isinstance(array, WsArray):
            a, b = 1.0, self.rows / array.pass_cycles(array.depth)
        else:
            a, b = 0.5 if self.sparsity else 1, 1
        return {"a": a / self.macs_per_cycle, "b": b / self.macs_per_cycle}

    def _results_on_the_bus(self) -> list[Section]:
        load = self.bus_load
        if not load or (cycles := load.plan.bus_cycles("c", 1) / load.slowdown) <= 1:
            return []
        least = ceil(cycles * self.macs_per_cycle / self.cols)
        line = f"m_axis_c is the limit of products with K under {least:,}."
        return [Section("Results", [line], is_detail=True, headline=line)]

    def host_code(self) -> dict[str, str]:
        # Host code imports the model graph, which would add a tenth to the time of an estimate.
        from hwgen.systolic.host_code import host_code

        return host_code(self, self.array, self.max_k)

    def default_name(self) -> str:
        words = [f"axis{self.stream_width}"] * bool(self.stream_width)
        words += ["reset"] * bool(self.soft_reset) + ["cdc"] * bool(self.bus_clock)
        return "_".join([super().default_name(), *words])

    def core_report(self) -> Report:
        array = self.array
        style, macs = self.array.geometry.describe_macs()
        max_k = None if self.is_float else self.max_k
        facts = {"mac": style, "max_k": max_k, "cycles": {"latency": array.latency}}
        lines = [macs, f"Latency: {array.latency} cycles.", self.describe_sums()]
        return Report(facts, [Section("Array", lines), *self._results_on_the_bus()])

    def golden_run(self, inputs: Arrays) -> GoldenRun:
        return GoldenRun(self.golden(inputs), self._describe_rounding)

    def _describe_rounding(self) -> Report:
        if not self.is_float:
            return Report()
        line = f"a was rounded to {self.activation} and b to {self.weight}, to nearest even."
        return Report({}, [Section("Numbers", [line, self.describe_sums()])])

    def core_manual(self) -> list[Section]:
        array = self.array
        layout = [
            "The array computes C = A x B, with A of M x K and B of K x N, one tile of C at a "
            "time. Element 0 of a beat is in the lowest bits of tdata, and the others follow "
            "without gaps. Pad both with zeros. The inputs are independent: drive both at once."
        ]
        if self.sparsity:
            layout.append(
                "B is sent compressed: two rows for each four, with the non-zero weights first. "
                f"An element has {array.b_element.bits} bits: the weight, and above it two bits "
                "that say from which of the four rows it came."
            )
        timing, a, b = (
            self._ws_tiles(array) if isinstance(array, WsArray) else self._os_tiles(array)
        )
        table = [a, b, ("m_axis_c", "A beat for each row of the tile", "the last beat")]
        header = ("Port", "Beats for one tile", "tlast on")
        return [Section("Beats", [*layout, timing], header, table)]

    @property
    def _b_beats(self) -> str:
        return f"A beat for each {'compressed ' * bool(self.sparsity)}row of B: the tile's columns"

    def _ws_tiles(self, array: WsArray) -> tuple[str, _Row, _Row]:
        lanes = array.geometry.row_lanes
        timing = (
            f"A tile is 1 to {array.depth} rows (m) by {self.cols} columns. A pass takes "
            f"max(m, {array.pass_cycles(1)}) cycles"
            + f", rounded up to a multiple of {lanes}" * (lanes > 1)
            + ", and the next pass or tile follows with no gap."
        )
        a = f"A pass for each {array.a_count} columns of A: a beat for each of the tile's rows"
        b = f"{self._b_beats}, with K padded to a multiple of {array.a_count}"
        return timing, ("s_axis_a", a, "each pass"), ("s_axis_b", b, "the last beat")

    def _os_tiles(self, array: OsArray) -> tuple[str, _Row, _Row]:
        slots = array.geometry.arithmetic.slots
        timing = (
            f"A tile is {self.rows} rows by {self.cols} columns. It takes "
            f"max({'K / 2' if self.sparsity else 'K'}, {array.tile_cycles(1)}) cycles, and the "
            "next one follows with no gap."
            + f" A wait inside a tile, for a late beat or after a shorter K, lasts a multiple of "
            f"{slots} cycles." * (slots > 1)
        )
        a, b = "A beat for each column of A: the tile's rows", self._b_beats
        if self.sparsity:
            a = "A beat for each 4 columns of A: the tile's rows, 4 elements of each"
            b += ", with K padded to a multiple of 4"
        return timing, ("s_axis_a", a, "the last beat"), ("s_axis_b", b, "the last beat")
