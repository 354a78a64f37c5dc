"""Splits an ONNX model: its largest buildable segment in hardware, the rest in onnxruntime."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from hwgen.model import runtime
from hwgen.model.graph import Graph, Step
from hwgen.model.importers.lowering import lower, run_operators
from hwgen.model.importers.network import ModelInput, ModelOutput, Network, needed
from hwgen.model.importers.onnx import portable
from hwgen.model.importers.refusals import FloatModel, Unsupported
from hwgen.model.importers.tensors import FloatInput, Tail, Value
from hwgen.util.errors import InputError, ToolError


def in_hardware(model: onnx.ModelProto, network: Network, input_format: str | None) -> Graph:
    """The graph of the whole model. A refusal advises the fallback only after trying it."""
    try:
        return lower(network, input_format)
    except Unsupported as error:
        refusal = error
    if not refusal.is_runnable or network.has_several_ports:
        raise refusal
    try:
        graph = _largest_segment(model, network, input_format)
    except ToolError:
        raise refusal.advising(
            f"{refusal.way_out} With onnxruntime (pip install onnxruntime), --host-fallback may "
            "be able to run them on the host."
        ) from None
    except InputError:
        graph = None
    if graph is None:
        raise refusal
    raise refusal.advising("Replace them, or pass --host-fallback to run them in onnxruntime.")


def split(model: onnx.ModelProto, network: Network, input_format: str | None) -> Graph:
    """The graph of the whole model, or else of as much as hardware can take.

    A model with one input and one output keeps one port for each, if any segment has them.
    """
    try:
        whole = lower(network, input_format)
    except FloatModel:
        raise
    except InputError as error:
        cause, _, way_out = str(error).partition("\n")
    else:
        if network.has_several_ports or len(whole.hardware_outputs) == 1:
            return whole
        with suppress(InputError):
            return _largest_segment(model, network, input_format) or whole
        return whole
    if network.has_several_ports:
        why = "--host-fallback takes only a model with one input and one output."
        raise InputError(f"{cause}\n{why} {way_out}".rstrip())
    try:
        graph = _largest_segment(model, network, input_format)
    except InputError as error:
        raise InputError(f"{cause}\n--host-fallback fails too, as {error}") from None
    if graph is None:
        why = "Even with --host-fallback, no quantized layer is left to build."
        raise InputError(f"{cause}\n{why} {way_out}".rstrip())
    return graph


def split_like(
    earlier: Graph, model: onnx.ModelProto, network: Network, input_format: str | None
) -> Graph:
    """The model, cut at the same tensors as `earlier` if it has them, and otherwise as `split`.

    A version of hwgen that built fewer operators may have made that cut.
    """
    if network.has_several_ports or len(earlier.inputs) + len(earlier.outputs) > 2:
        return split(model, network, input_format)
    before, after = _host_part(earlier.preparation), _host_part(earlier.tail)
    cuts, (output,) = _cuts(network), network.outputs
    start = before.output[0].name if before else cuts[0]
    end = after.input[0].name if after else output.tensor
    if (before or after) and start in cuts and end in cuts:
        standard = portable.standard(model, network)
        samples = _samples(standard, network, cuts)
        last = ModelOutput(end, output.name, samples[end].dtype.name)
        shortened = needed(replace(network, outputs=[last]))
        if found := _segment(shortened, cuts[cuts.index(start) :], samples, input_format):
            return _with_host_steps(standard, network, samples, start, *found)
    return split(model, network, input_format)


def _host_part(steps: Sequence[Step]) -> onnx.GraphProto | None:
    parts = (step.constants[0] for step in steps if step.operation == "onnxruntime")
    return next((onnx.load_from_string(part.tobytes()).graph for part in parts), None)


def _largest_segment(
    model: onnx.ModelProto, network: Network, input_format: str | None
) -> Graph | None:
    """The segment with the most multiplications, with the rest as its host steps."""
    cuts, model = _cuts(network), portable.standard(model, network)
    samples = _samples(model, network, cuts)
    segments, position = [], 0
    while position < len(cuts) - 1:
        start = cuts[position]
        found = _segment(network, cuts[position:], samples, input_format)
        segments += [(start, *found)] if found else []
        position = cuts.index(found[0]) + 1 if found else position + 1
    start, end, graph = max(segments, key=lambda s: s[2].macs, default=("", "", None))
    if graph is None or not graph.macs:
        return None
    return _with_host_steps(model, network, samples, start, end, graph)


def _with_host_steps(
    model: onnx.ModelProto,
    network: Network,
    samples: dict[str, np.ndarray],
    start: str,
    end: str,
    graph: Graph,
) -> Graph:
    """The whole model, from the graph of its segment between the tensors `start` and `end`."""
    (entry,), (last,) = network.inputs, network.outputs
    before = _host_steps(model, network, samples, entry.tensor, start)
    after = _host_steps(model, network, samples, end, last.tensor)
    first = replace(
        graph.input_port(),
        preparation=before + graph.preparation,
        frame_shape=entry.frame_shape,
        frame_dtype=entry.dtype,
    )
    output = replace(graph.output_port(), tail=graph.tail + after)
    return Graph(inputs=[first], outputs=[output], feedback=graph.feedback)


def _cuts(network: Network) -> list[str]:
    """The tensors, in order, at which the graph can be cut in two: no other crosses the cut."""
    unread = Counter(name for operator in network.operators for name in operator.inputs)
    unread[network.outputs[0].tensor] += 1
    cuts, live = [network.inputs[0].tensor], {network.inputs[0].tensor}
    for operator in network.operators:
        if live.isdisjoint(operator.inputs):
            continue
        unread.subtract(operator.inputs)
        live = {name for name in (*live, *operator.outputs) if name and unread[name]}
        if len(live) == 1 and not live & set(cuts[-1:]):
            cuts += live
    return cuts


def _samples(model: onnx.ModelProto, network: Network, cuts: list[str]) -> dict[str, np.ndarray]:
    """Each cut's tensor for one frame, which tells its shape and type."""
    (entry,) = network.inputs
    frame = np.zeros(entry.shape, entry.dtype)
    probe = portable.part(model, entry.tensor, frame, cuts[1:])
    with runtime.explained():
        results = runtime.session(probe).run(None, {entry.tensor: frame})
    return dict(zip(cuts, map(np.asarray, [frame, *results]), strict=True))


def _segment(
    network: Network, cuts: list[str], samples: dict[str, np.ndarray], input_format: str | None
) -> tuple[str, Graph] | None:
    """The end and the graph of the longest buildable segment that starts at the first cut."""
    sample, (entry,), (output,) = samples[cuts[0]], network.inputs, network.outputs
    if cuts[0] != entry.tensor:
        if sample.shape[:1] != (1,) or sample.dtype.name not in ("float32", "int8", "uint8"):
            return None
        start = ModelInput(cuts[0], entry.name, sample.dtype.name, sample.shape)
        network = replace(network, inputs=[start])
        # Files list all weights first. In this order, a segment does not evaluate later ones.
        network = needed(network, lazily=True)
        input_format = None
    lowering = run_operators(network, input_format, stop_at_refusal=True)
    if not lowering.refusals and lowering.inputs[0].node:
        return output.tensor, lowering.graph([output])
    built = {
        name: tensor.flattened()[0] if isinstance(tensor, Tail) else (tensor.node,)
        for name in cuts[1:]
        if isinstance(tensor := lowering.tensors.get(name), Value | Tail)
        and not isinstance(tensor, FloatInput)
    }
    # End at the last node's first tensor, so that a DequantizeLinear after it stays on the host
    # with the operator that reads it.
    last = next(reversed(built.values()), None)
    ends = [name for name, nodes in built.items() if nodes == last]
    if not ends:
        return None
    return ends[0], lowering.graph([ModelOutput(ends[0], output.name, samples[ends[0]].dtype.name)])


def _host_steps(
    model: onnx.ModelProto, network: Network, samples: dict[str, np.ndarray], start: str, end: str
) -> tuple[Step, ...]:
    if start == end:
        return ()
    streams, names = {start}, []
    first, last = replace(network.inputs[0], tensor=start), replace(network.outputs[0], tensor=end)
    for operator in needed(replace(network, inputs=[first], outputs=[last])).operators:
        if not streams.isdisjoint(operator.inputs):
            streams.update(filter(None, operator.outputs))
            if not operator.kind.endswith("uantizeLinear"):
                names.append(f"{operator.kind} {operator.name!r}")
    content = np.frombuffer(portable.part(model, start, samples[start], [end]), np.uint8)
    shape = samples[end].shape
    frame = shape[1:] if shape[:1] == (1,) else shape
    summary = ", ".join(names) or "the last scale"
    return Step("onnxruntime", (content, summary)), Step("reshape", (np.array(frame, np.int64),))
