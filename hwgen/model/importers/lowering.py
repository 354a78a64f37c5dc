"""Runs a model's operators on symbolic tensors, and makes a graph of the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from hwgen.model.graph import Add, Conv, Graph, GraphInput, GraphOutput, Input, Node, Step
from hwgen.model.graph.functions import main_node
from hwgen.model.importers import decoding
from hwgen.model.importers.inputs import input_formats, input_tensor, possible_orders
from hwgen.model.importers.layout import OutOfOrder, Relayout
from hwgen.model.importers.network import Handler, ModelOutput, Network, Operator
from hwgen.model.importers.pending_input import PendingInput, UnorderedInput
from hwgen.model.importers.refusals import Malformed, Refusal, explained, listed, out_of_order
from hwgen.model.importers.stand_ins import after_refusal, stand_in
from hwgen.model.importers.states import PendingState, feedback_of
from hwgen.model.importers.tensors import FloatInput, Skipped, Tail, Tensor, Value
from hwgen.model.limits import TooLarge, bounded
from hwgen.util.errors import InputError
from hwgen.util.progress import progress

#: What NumPy and Python raise on operands that a well-formed model cannot have.
MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    AttributeError,
    MemoryError,
    RecursionError,
)


@dataclass
class Lowering:
    """Every tensor of a network, and the operators that could not be built."""

    network: Network
    #: One for each input of the network.
    inputs: list[PendingInput]
    tensors: dict[str, Tensor]
    refusals: list[Refusal] = field(default_factory=list)
    #: Whether a layer was built before anything was refused.
    starts_well: bool = False
    #: The layers of the operators that have been run.
    layers: set[Node] = field(default_factory=set)
    #: Whether operators now go to the host where that suits them; see `decoding`.
    is_decoding: bool = False

    def label_layers(
        self, operator: Operator, inputs: list[Tensor | None], results: list[Tensor]
    ) -> None:
        """Gives the operator's name to the layer that it has just made, if any."""
        streams = [x.node for x in inputs if isinstance(x, Value)]
        for layer in {main_node(x.node) for x in results if isinstance(x, Value)} - self.layers:
            self.layers.add(layer)
            if isinstance(layer, Add) and len(streams) == 1:
                # A quantizer has rebuilt the add before it, with other factors.
                layer.label_if_unlabelled(main_node(streams[0]).label)
            elif layer.sources:
                layer.label_if_unlabelled(operator.label)

    def graph(self, outputs: Sequence[ModelOutput]) -> Graph:
        """The graph that ends in these tensors. It has only the inputs that they depend on."""
        ends = [_graph_output(port, self.tensors[port.tensor]) for port in outputs]
        feedback = feedback_of(ends)
        used = {port.node for port in Graph(outputs=ends, feedback=feedback).inputs}
        inputs = [
            GraphInput(port.name, x.node, x.layout + x.steps, port.frame_shape, port.dtype)
            for port, x in zip(self.network.inputs, self.inputs, strict=True)
            if x.node and x.node in used
        ]
        return Graph(inputs=inputs, outputs=ends, feedback=feedback).rewritten(_plain_leaf)


def _graph_output(port: ModelOutput, tensor: Tensor) -> GraphOutput:
    # Sums that leave as integers may have more bits than float32.
    tail = Tail.of(tensor, "float64" if np.dtype(port.dtype).kind in "iu" else "float32")
    if tail.shape[:1] == (1,):
        tail = tail.moved(lambda places: places[0])
    (node, *others), steps = tail.flattened()
    if port.dtype != "float32" and all(s.operation in ("cast", "reshape") for s in steps):
        steps = steps[1:]
    return GraphOutput(port.name, node, (*steps, Step("cast", (port.dtype,))), tuple(others))


def _plain_leaf(node: Node, _: Node) -> Node:
    if isinstance(node, PendingState):
        return node.plain()
    return Input(node.size, node.values) if isinstance(node, UnorderedInput) else node


def lower(network: Network, input_format: str | None = None) -> Graph:
    """The graph of the whole network, or an error that names every refused operator."""
    lowering = run_operators(network, input_format)
    if lowering.refusals:
        raise explained(network, lowering.refusals, lowering.starts_well)
    for port in network.outputs:
        tensor, is_alone = lowering.tensors.get(port.tensor), len(network.outputs) == 1
        output = "the model's output" if is_alone else f"the output {port.name!r:.60}"
        if isinstance(tensor, FloatInput) and is_alone:
            raise InputError("the model has no quantized layer, so there is nothing to build.")
        if isinstance(tensor, FloatInput):
            raise InputError(f"{output} passes no quantizer. Export the model without it.")
        if not isinstance(tensor, Value | Tail):
            raise InputError(f"{output} does not depend on its input.")
    return lowering.graph(network.outputs)


def run_operators(
    network: Network, input_format: str | None = None, stop_at_refusal: bool = False
) -> Lowering:
    """Runs the operators, again whenever a layer asks for an input in another order."""
    ports = {port.name: port for port in network.inputs}
    for port in network.inputs:
        bounded(port.shape, "the model's input")
    formats = input_formats(network.inputs, input_format)
    #: For each input whose order a layer has asked for, the possible ones, with the best first.
    orders: dict[str, list[np.ndarray]] = {}

    def attempt() -> Lowering:
        while True:
            try:
                return _run(_start(network, formats, orders), stop_at_refusal)
            except Relayout as request:
                orders[request.port] = possible_orders(ports[request.port], request.order)

    best = attempt()
    for choices in [choices for choices in orders.values() if len(choices) > 1]:
        choices.reverse()
        if _is_out_of_order(best) and not _is_out_of_order(other := attempt()):
            best = other
        else:
            choices.reverse()
    return best


def _is_out_of_order(lowering: Lowering) -> bool:
    return any(isinstance(error, OutOfOrder) for _, error in lowering.refusals)


def run_body(body: Network, tensors: Mapping[str, Tensor]) -> list[Tensor]:
    """The outputs of a loop's body, given its inputs and what it reads from outside."""
    lowering = Lowering(body, [], {**tensors, **body.constants})
    for operator in body.operators:
        _step(lowering, operator, stop_at_refusal=True)
    if lowering.refusals:
        raise InputError(f"its body has {listed(lowering.refusals)}")
    return [lowering.tensors[port.tensor] for port in body.outputs]


def _start(
    network: Network, formats: Mapping[str, str], orders: Mapping[str, list[np.ndarray]]
) -> Lowering:
    lowering = Lowering(network, [], dict(network.constants))
    for port in network.inputs:
        order = orders[port.name][0] if port.name in orders else None
        entry, lowering.tensors[port.tensor] = input_tensor(port, formats.get(port.name), order)
        lowering.inputs.append(entry)
    return lowering


def _run(lowering: Lowering, stop_at_refusal: bool) -> Lowering:
    network, refusals = lowering.network, lowering.refusals
    final = decoding.final_operators(network.operators, network.handlers, network.host)
    is_final = set(map(id, final)).__contains__
    with progress("Reading the model", len(network.operators)) as advance:
        for done, operator in enumerate(x for x in network.operators if not is_final(id(x))):
            _step(lowering, operator, stop_at_refusal)
            advance(done + 1)
        earlier, count = dict(lowering.tensors), len(refusals)
        for operator in final:
            inputs, results = _step(lowering, operator, stop_at_refusal)
            if any(isinstance(error, TooLarge) for _, error in refusals[count:]):
                continue
            if not refusals[count:] and not decoding.is_too_flat(network, inputs, results):
                continue
            if not stop_at_refusal:
                lowering.tensors, refusals[count:], lowering.is_decoding = earlier, [], True
            elif not refusals[count:]:
                # The caller runs the rest on the host, from the last tensor that is left.
                refusals.append((operator, InputError("it flattens too large a map")))
                for name in operator.outputs:
                    lowering.tensors.pop(name, None)
            break
        for operator in final if lowering.is_decoding else ():
            _step(lowering, operator, stop_at_refusal)
    return lowering


def _step(
    lowering: Lowering, operator: Operator, stop_at_refusal: bool
) -> tuple[list[Tensor | None], list[Tensor]]:
    """Runs one operator, and returns its inputs and its results."""
    inputs = [lowering.tensors.get(name) if name else None for name in operator.inputs]
    if stop_at_refusal and lowering.refusals:
        return inputs, []
    if (results := _attempt(lowering, operator, inputs)) is None:
        if stop_at_refusal and lowering.refusals:
            return inputs, []
        results = [stand_in(x, inputs) for x in lowering.network.result_shapes(operator, inputs)]
    lowering.tensors.update(zip(operator.outputs, results, strict=False))
    return inputs, results


@np.errstate(all="ignore")
def _attempt(
    lowering: Lowering, operator: Operator, inputs: list[Tensor | None]
) -> list[Tensor] | None:
    """The operator's results, or None if it is refused or skipped."""
    try:
        results = _results(lowering, operator, inputs)
    except Skipped:
        return None
    except OutOfOrder as error:
        lowering.refusals += out_of_order((operator, error), lowering.network, lowering.tensors)
        return None
    except InputError as error:
        # The traceback would keep the handler's arrays alive.
        lowering.refusals.append((operator, error.with_traceback(None)))
        return None
    if lowering.refusals:
        return [after_refusal(x, inputs) for x in results]
    lowering.label_layers(operator, inputs, results)
    nodes = (main_node(x.node) for x in results if isinstance(x, Value))
    lowering.starts_well = lowering.starts_well or any(isinstance(node, Conv) for node in nodes)
    return results


def _results(lowering: Lowering, operator: Operator, inputs: list[Tensor | None]) -> list[Tensor]:
    network = lowering.network
    in_hardware, on_host = (x.get(operator.kind) for x in (network.handlers, network.host.handlers))
    has_tail = any(isinstance(x, Tail) for x in inputs)
    may_move = on_host and (lowering.is_decoding or has_tail)
    if operator.fault or not (in_hardware or may_move):
        raise InputError(operator.fault)
    if missing := [name for name in operator.inputs if name and name not in lowering.tensors]:
        raise Malformed(f"nothing computes its input {missing[0]!r:.60}")
    if in_hardware and not may_move:
        return _call(in_hardware, operator, inputs)
    if in_hardware and not has_tail:
        try:
            results = _call(in_hardware, operator, inputs)
            if not decoding.suits_the_host(inputs, results):
                return results
        except InputError as error:
            # Of what hardware refuses, the host takes over only joins.
            if sum(isinstance(x, Value) for x in inputs) < 2 or isinstance(error, TooLarge):
                raise
    assert on_host
    return _call(on_host, operator, [Tail.of(x) if isinstance(x, Value) else x for x in inputs])


def _call(handler: Handler, operator: Operator, inputs: list[Tensor | None]) -> list[Tensor]:
    try:
        results = handler(operator, *inputs)
    except InputError:
        raise
    except MALFORMED as error:
        raise Malformed(f"malformed: {' '.join(str(error).split()):.80}") from None
    results = [results] if isinstance(results, Tensor) else list(results)
    if any(isinstance(x, Value) and not x.places.size for x in results):
        raise InputError("its result is empty")
    return results
