"""What `hwgen sim` checks inside a pipeline: its memories, and its sums before any rounding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hwgen.dataflow.compiler.plan import PipelinePlan
from hwgen.dataflow.hardware.constants import ConstantMemory, Loadable
from hwgen.dataflow.hardware.dots import Dots
from hwgen.dataflow.hardware.lookups import Lookup, Search
from hwgen.dataflow.hardware.output_fifo import OUTPUT_FIFO, UNITS
from hwgen.dataflow.hardware.windows import WindowLayer
from hwgen.design.model import input_arrays, input_codes
from hwgen.hdl.block import Block
from hwgen.interface import Arrays, Contents, Probe, Probes, Samples, Sweep, sample_bytes
from hwgen.model import golden, host
from hwgen.model.graph import Conv, Graph

#: The most cycles and frames that `varied_frames` adds to a bench.
_VARIED_CYCLES, _VARIED_FRAMES = 1000, 64


class Mismatch(NamedTuple):
    """A wrong value, as two phrases for a message."""

    position: str
    values: str


def first_mismatch(seen: np.ndarray, frames: np.ndarray) -> Mismatch | None:
    """Compares rows of channels with the pixels of the expected frames, as far as both go."""
    expected = frames.reshape(-1, seen.shape[1])[: len(seen)]
    if not len(wrong := np.argwhere(seen[: len(expected)] != expected)):
        return None
    pixel, channel = wrong[0]
    frame, row, column = np.unravel_index(pixel, frames.shape[:3])
    return Mismatch(
        f"frame {frame}, row {row}, column {column}, channel {channel}",
        f"{seen[pixel, channel]} instead of {expected[pixel, channel]}",
    )


def varied_frames(graph: Graph, plan: PipelinePlan, rng: np.random.Generator) -> dict[str, Sweep]:
    """Dark, bright and striped frames, to exercise layer inputs that noise leaves at zero.

    A weight that is a constant in the circuit shows only when its input is not zero.
    """
    count = min(_VARIED_CYCLES // plan.interval, _VARIED_FRAMES)
    if not count or all(folding.arithmetic != "constant" for folding in plan.foldings.values()):
        return {}
    return varied_sweep(graph, rng, count)


def varied_sweep(
    graph: Graph, rng: np.random.Generator, count: int = _VARIED_FRAMES
) -> dict[str, Sweep]:
    def frames(name: str) -> np.ndarray:
        noise, corners = (
            host.random_frames(graph, rng, count, name),
            host.corner_frames(graph, name),
        )
        shares = rng.random((count, *[1] * (noise.ndim - 1)))
        backgrounds = corners[np.arange(count) % len(corners)]
        return np.where(rng.random(noise.shape) < shares, noise, backgrounds)

    return {"varied frames": Sweep(input_arrays(graph, frames))}


def _memories(block: Block, path: tuple[str, ...], is_swept: bool = True) -> Iterator[Contents]:
    if isinstance(block, ConstantMemory):
        for index, words in enumerate(block.words()):
            latency = 1 + block.registers_banks
            yield Contents((*path, f"column{index}"), words, is_swept, latency=latency)
    elif isinstance(block, Loadable):
        is_swept &= not isinstance(block, Search | Lookup)
        for name, submodule in block.instances().items():
            yield from _memories(submodule, (*path, name), is_swept)


@dataclass(frozen=True)
class _Sums:
    """The accumulators of a convolution, on their way into its first elementwise unit."""

    node: Conv
    layer: WindowLayer

    @property
    def probe(self) -> Probe:
        name, kind = self.layer.name, self.layer.units[0].kind
        return Probe(
            f"sums of {name}", (name, OUTPUT_FIFO, f"{UNITS}0"), "i", ("valid",), kind=kind
        )

    def fault(self, values: np.ndarray, samples: Sequence[int]) -> str | None:
        node, fmt, dots = self.node, self.layer.results, self.layer.kernels[0]
        assert isinstance(dots, Dots)
        # The accumulators lack the bias, and include their arithmetic's offset.
        offset = dots.sum_offset(node.weights.reshape(fmt.channels, -1), dots.activation)
        seen = fmt.unpack(sample_bytes(samples, fmt.width)) + node.bias - offset
        if mismatch := first_mismatch(seen, values):
            return f"{self.layer.name} sums to {mismatch.values} at {mismatch.position}"
        return None


def probes(graph: Graph, plan: PipelinePlan) -> Probes:
    layers = {group.node: plan.layer(group) for group in plan.foldings}
    sums = {
        node: _Sums(node, layer)
        for node, layer in layers.items()
        if isinstance(node, Conv) and isinstance(layer, WindowLayer) and layer.units
    }

    def locate(inputs: Arrays, samples: Samples) -> str | None:
        faults = (
            sums[node].fault(values, samples.get(sums[node].probe.label, ()))
            for node, values in golden.trace(graph, input_codes(graph, inputs))
            if isinstance(node, Conv) and node in sums
        )
        return next(filter(None, faults), None)

    memories = [each for layer in layers.values() for each in _memories(layer, (layer.name,))]
    return Probes([each.probe for each in sums.values()], memories, locate)
