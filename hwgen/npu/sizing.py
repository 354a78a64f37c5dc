"""Choosing an array's size for a model: a quick guess ranks the sizes, and the compiler decides."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, product
from math import prod
from typing import NamedTuple, get_args

from hwgen.interface.memory import MemorySpeed
from hwgen.model import graph as g
from hwgen.model.graph.decoders import caches
from hwgen.npu import timing
from hwgen.npu.compiler import compile_graph
from hwgen.npu.hardware.top import Processor
from hwgen.npu.language import programs as language
from hwgen.npu.language.reports import usable_bus_bytes
from hwgen.npu.machine import LINE_TAPS, Machine
from hwgen.npu.options import NpuOptions, Side
from hwgen.npu.plan import NpuPlan
from hwgen.npu.program import Program
from hwgen.numerics import ceil_div
from hwgen.numerics.lanes import planes_for
from hwgen.util.errors import InputError
from hwgen.util.progress import progress

#: The guess may exceed a compiled program's cycles by this factor.
_MARGIN = 1.2
#: The search compiles for at most this many sizes, and stops sooner once it has made this many
#: instructions. It counts work and not time, so that every machine makes the same choice.
_MOST_TRIES, _MOST_INSTRUCTIONS = 8, 5000
#: For a language model, a larger array must be faster by more than this factor.
_NEARLY = 1.03
#: The cycles of a layer in which the pipelines fill and drain, besides the array's own.
_LAYER_CYCLES = 60
#: A size is worth showing if it is faster than every smaller one by this factor.
_WORTHWHILE = 1.05
#: An array that needs more cycles than this for a frame is not shown, as its program is very long.
_LONGEST_SHOWN = 20_000_000


class Size(NamedTuple):
    rows: int
    cols: int

    @classmethod
    def of(cls, plan: NpuPlan) -> "Size":
        return cls(plan.geometry.rows, plan.geometry.cols)


@dataclass(frozen=True)
class Compiled:
    """One graph's programs and their timing, each computed once."""

    _programs: dict[Machine, tuple[Program, ...]] = field(default_factory=dict)
    _timelines: dict[tuple[Program, NpuPlan, MemorySpeed], timing.Timeline] = field(
        default_factory=dict
    )

    def programs(self, graph: g.Graph, machine: Machine) -> tuple[Program, ...]:
        if machine not in self._programs:
            self._programs[machine] = (
                language.compiled(graph, machine, language.program_sizes(graph, machine))
                if caches(graph)
                else (compile_graph(graph, machine),)
            )
        return self._programs[machine]

    def timeline(self, program: Program, plan: NpuPlan, memory: MemorySpeed) -> timing.Timeline:
        if (key := (program, plan, memory)) not in self._timelines:
            with progress("Counting cycles"):
                self._timelines[key] = timing.simulate(program, plan, *memory)
        return self._timelines[key]


def _conv_cycles(node: g.Conv, rows: int, cols: int, bus_bytes: int) -> int:
    """The longest of the array's, the vector unit's and the weights' time."""
    (height, width, outputs), (tall, wide) = node.shape, node.window.kernel
    pixels, depth, lanes = height * width, node.weights.shape[3], min(rows, cols)
    if depth == 1 and node.groups > 1:
        lines = min(LINE_TAPS, rows // LINE_TAPS)
        channels = min(lanes, cols // 2)
        passes = ceil_div(outputs, channels) * ceil_div(tall, lines) * ceil_div(wide, LINE_TAPS)
        return passes * max(node.source.shape.size // node.source.shape.channels, rows)
    blocks = node.groups * ceil_div(outputs // node.groups, cols)
    passes = blocks * tall * ceil_div(wide * depth, rows)
    weights = blocks * cols * tall * wide * depth // bus_bytes
    # The compiler can give spare columns to neighbouring pixels.
    pixels = ceil_div(pixels, max(cols // outputs, 1)) if node.groups == 1 else pixels
    return max(passes * max(pixels, rows), ceil_div(node.shape.size, lanes), weights)


def _product_cycles(
    node: g.Project | g.MatMul, rows: int, cols: int, bus_bytes: float, unpacks: bool
) -> int:
    """A pass takes as long as its tokens' bytes, or as its weights take to arrive."""
    (heads, tokens, depth), tiles = node.source.shape, ceil_div(node.shape.channels, cols)
    matrices = node.right.shape.height if isinstance(node, g.MatMul) else 1
    is_packed = unpacks and isinstance(node, g.Project) and node.weights.scales is not None
    words, passes = rows // 2 + 1 if is_packed else rows, ceil_div(depth, rows)
    pixels = heads // matrices * tokens * planes_for(node.source.span)
    loading = (passes * words if is_packed else depth) * cols / bus_bytes
    return matrices * tiles * max(passes * max(pixels, words), round(loading))


def guessed_cycles(
    graph: g.Graph, rows: int, cols: int, bus_bytes: float, unpacks: bool = False
) -> int:
    """The cycles of a frame if every tensor stayed on chip, from the layers' shapes alone."""
    cycles = 0
    for node in graph.nodes:
        vectors = node.shape.height * node.shape.width
        vectors *= ceil_div(node.shape.channels, min(rows, cols))
        if isinstance(node, g.Conv):
            cycles += _conv_cycles(node, rows, cols, int(bus_bytes)) + rows + cols + _LAYER_CYCLES
        elif isinstance(node, g.MaxPool | g.SumPool):
            cycles += vectors * node.window.taps + _LAYER_CYCLES
        elif isinstance(node, g.Project | g.MatMul):
            cycles += _product_cycles(node, rows, cols, bus_bytes, unpacks)
            cycles += rows + cols + _LAYER_CYCLES
        elif len(node.sources) > 1:
            cycles += vectors
    return cycles


def _guesses(options: NpuOptions, graph: g.Graph) -> dict[Size, int]:
    """The guess for each size that the options allow, smallest size first."""
    heights, widths = ([n] if n else get_args(Side) for n in (options.rows, options.cols))
    guesses, is_decoder = {}, bool(caches(graph))
    for rows, cols in sorted(product(heights, widths), key=prod):
        bus: float = options.bus_bytes(rows)
        if is_decoder:
            bus = usable_bus_bytes(options.bus_bytes(rows), options.target, options.clock)
        guesses[Size(rows, cols)] = guessed_cycles(graph, rows, cols, bus, options.weight_bits < 8)
    return guesses


def _fitting(options: NpuOptions, sizes: list[Size]) -> Iterator[NpuPlan]:
    """The plans of those sizes that fit the part, in the same order."""
    too_large: list[Size] = []
    for size in sizes:
        if any(size.rows >= rows and size.cols >= cols for rows, cols in too_large):
            continue
        # A small scratchpad can rule out a tall array.
        with suppress(InputError):
            if options.target.fits(Processor(plan := options.plan_for(*size)).cost()):
                yield plan
                continue
        too_large.append(size)


def fastest(options: NpuOptions, graph: g.Graph, compiled: Compiled) -> NpuPlan:
    """The fastest plan that fits, and of equals the smallest. If none fits, the smallest of all."""
    guesses = _guesses(options, graph)
    with progress("Sizing the array"):
        fitting = {Size.of(plan): plan for plan in _fitting(options, [*guesses])}
    if not fitting:
        return options.plan_for(*next(iter(guesses)))
    if caches(graph):
        # Decoding streams its weights, so the guess is close, and many sizes are nearly as fast.
        most = min(map(guesses.__getitem__, fitting)) * _NEARLY
        return next(plan for size, plan in fitting.items() if guesses[size] <= most)
    cycles: dict[Size, int] = {}
    instructions = 0
    for size in sorted(fitting, key=guesses.__getitem__)[:_MOST_TRIES]:
        if instructions > _MOST_INSTRUCTIONS:
            break
        if cycles and guesses[size] > _MARGIN * min(cycles.values()):
            break
        (program,) = compiled.programs(graph, fitting[size].machine)
        instructions += len(program.instructions)
        if instructions > _MOST_INSTRUCTIONS and not cycles:
            # No other size will be compiled, so this long program need not be timed.
            return fitting[size]
        cycles[size] = compiled.timeline(program, fitting[size], options.memory_speed).cycles
    return fitting[min(cycles, key=lambda size: (cycles[size], prod(size)))]


def worthwhile_sizes(options: NpuOptions, graph: g.Graph, chosen: Size) -> list[Size]:
    """`chosen`, and for each number of MACs the best shape while more still gain, slowest first."""
    guesses = _guesses(options, graph)
    sizes, most = {chosen}, max(_LONGEST_SHOWN, guesses[chosen])
    for _, shapes in groupby(guesses, prod):
        if guesses[size := min(shapes, key=guesses.__getitem__)] <= most:
            sizes.add(size)
            most = int(guesses[size] / _WORTHWHILE)
    return sorted(sizes, key=lambda size: (-guesses[size], size))
