"""The symbolic tensors of an import: constants, streams in hardware, and results on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from hwgen.model.graph import Node, Step, reshape
from hwgen.model.graph.curve import AFFINE, Curve, shared
from hwgen.model.graph.functions import function
from hwgen.model.graph.operations import run
from hwgen.model.graph.order import depth_first
from hwgen.model.importers.affine import Affine
from hwgen.model.importers.pending_input import PendingInput
from hwgen.model.importers.rearranging import moves, slicing
from hwgen.model.limits import bounded
from hwgen.numerics import IntFormat, Span
from hwgen.util.errors import InputError

#: Moves, repeats or drops the elements of any array.
Move = Callable[[np.ndarray], np.ndarray]
#: The operations, each with its constants, that take real values to a quantizer's integers.
Recipe = Sequence[tuple]


class Tensor:
    @property
    def shape(self) -> tuple[int, ...]:
        """As the model has it, with a batch of one."""
        raise NotImplementedError

    def moved(self, move: Move) -> "Tensor":
        """The tensor with its elements rearranged."""
        raise NotImplementedError

    def then(self, operation: str, *constants: ArrayLike) -> "Tensor":
        """An elementwise step whose constants broadcast against the tensor."""
        raise NotImplementedError

    def quantized(self, recipe: Recipe, format: IntFormat | None = None) -> "Tensor":
        """The integers that `recipe` gives."""
        return self.through(recipe)

    def through(self, recipe: Recipe) -> "Tensor":
        """The tensor after each of the steps, with no new node."""
        tensor = self
        for operation, *constants in recipe:
            tensor = tensor.then(operation, *constants)
        return tensor


class Skipped(Exception):
    """An operator needed a tensor whose own operator was refused."""


class Opaque(Tensor):
    """A tensor that has no values to work on. Any use of it raises an error."""

    def refuse(self) -> NoReturn:
        raise NotImplementedError

    @property
    def shape(self) -> NoReturn:
        self.refuse()

    def moved(self, move: Move) -> NoReturn:
        self.refuse()

    def then(self, operation: str, *constants: ArrayLike) -> NoReturn:
        self.refuse()


@dataclass(frozen=True)
class Unknown(Opaque):
    """The result of a refused operator, of which at most the shape is known."""

    size: tuple[int, ...] | None = None

    def refuse(self) -> NoReturn:
        raise Skipped


@dataclass(frozen=True, eq=False)
class Constant(Tensor):
    values: np.ndarray
    #: If known: the integers and the scales, of the same shape, whose product is `values`.
    factors: tuple[np.ndarray, np.ndarray] | None = None
    format: IntFormat | None = None

    @classmethod
    def of(cls, values: ArrayLike, format: IntFormat | None = None) -> Self:
        array = np.asarray(values)
        if array.dtype.kind not in "iu" and not format:
            return cls(array)
        format = format or IntFormat(8 * array.itemsize, array.dtype.kind == "i")
        return cls(array, (array, np.broadcast_to(1.0, array.shape)), format)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def moved(self, move: Move) -> "Constant":
        factors = self.factors and (move(self.factors[0]), move(self.factors[1]))
        return Constant(np.asarray(move(self.values)), factors, self.format)

    def then(self, operation: str, *constants: ArrayLike) -> "Constant":
        if operation != "count_thresholds":
            bounded(np.broadcast_shapes(self.shape, *map(np.shape, constants)))
        values = run([Step(operation, constants)], self.values.astype(np.float32))
        if operation in ("min", "max") and self._is_codes and (values == np.rint(values)).all():
            return Constant.of(values, self.format)
        if not self.factors or operation not in ("add", "subtract", "multiply", "divide"):
            return Constant(values)
        (codes, scale), (constant,) = self.factors, map(np.asarray, constants)
        if operation in ("multiply", "divide"):
            scale = run([Step(operation, constants)], scale)
        elif not constant.any():
            pass
        elif (scale == 1).all() and (constant == np.rint(constant)).all():
            codes = run([Step(operation, constants)], codes.astype(float))
        else:
            return Constant(values)
        codes, scale = (np.broadcast_to(part, values.shape) for part in (codes, scale))
        return Constant(values, (codes, scale), self.format)

    def quantized(self, recipe: Recipe, format: IntFormat | None = None) -> "Constant":
        codes = known(Constant(self.values).through(recipe))
        return Constant.of(codes, format or IntFormat(32))

    @property
    def _is_codes(self) -> bool:
        """Whether the values are a quantizer's integers, with no scale yet."""
        return self.factors is not None and bool((self.factors[1] == 1).all())


@dataclass(frozen=True, eq=False)
class Value(Tensor):
    """The tensor curve(node). `places` holds each element's position in a frame of the stream."""

    node: Node
    curve: Curve
    places: np.ndarray

    @classmethod
    def of(cls, node: Node, curve: Curve) -> Self:
        """The tensor of shape (1, height, width, channels)."""
        return cls(node, curve, np.arange(node.shape.size, dtype=np.int32).reshape(1, *node.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    def moved(self, move: Move) -> Self:
        return replace(self, places=np.asarray(move(self.places)))

    def then(self, operation: str, *constants: ArrayLike) -> Self:
        if not constants:
            return replace(self, curve=self.curve.then(operation))
        (constant,) = map(np.asarray, constants)
        # Thresholds have one more axis than the tensor.
        shape = constant.shape[:-1] if operation == "count_thresholds" else constant.shape
        value, rows = self.by_channel(constant.reshape(-1, *constant.shape[len(shape) :]), shape)
        return replace(value, curve=value.curve.then(operation, rows))

    def by_channel(self, rows: np.ndarray, shape: tuple[int, ...]) -> tuple[Self, np.ndarray]:
        """A constant of `shape`, given flat, as one row a channel. If it differs from pixel to
        pixel, the stream becomes one pixel of many channels."""
        full = np.broadcast_shapes(self.shape, shape)
        if np.prod(full) != self.places.size:
            raise InputError(f"it repeats a tensor of {self.shape} to fill {full}")
        value = self.moved(lambda places: places.reshape(full))
        if len(shared(rows)) == 1:
            return value, rows[:1]
        kinds = np.unique(rows, axis=0 if rows.ndim > 1 else None, return_inverse=True)
        wanted = np.broadcast_to(kinds[1].reshape(shape), full)
        for size in value.node.shape, (1, 1, value.node.shape.size):
            value = value.reshaped(size)
            channels, chosen = value.places % size[2], np.zeros(size[2], int)
            chosen[channels] = wanted
            if (chosen[channels] == wanted).all():
                return value, kinds[0][chosen]
        raise InputError("it gives copies of one value different constants")

    def reshaped(self, size: tuple[int, int, int]) -> Self:
        """The same tensor, with its stream reshaped to frames of `size`."""
        node, curve = self.node, self.curve
        if node.shape == size:
            return self
        period = np.lcm(node.shape.channels, size[2])
        by_pixel = (np.arange(period) % node.shape.channels).reshape(-1, size[2])
        constants = [c for step in curve.steps for c in step.constants if np.ndim(c) and len(c) > 1]
        if all(len(shared(rows[by_pixel])) == 1 for rows in constants):
            curve = curve.taken(by_pixel[0])
        else:
            even = Affine.of(node, curve).uniform()
            node, curve = even.node, even.curve
        return replace(self, node=reshape(node, size), curve=curve)

    def quantized(self, recipe: Recipe, format: IntFormat | None = None) -> "Value":
        pending = self.through(recipe)
        node = function(pending.node, pending.curve, format.span if format else self.limits(recipe))
        return Value(node, Curve(single=node.span.format.bits <= 24), pending.places)

    def through(self, recipe: Recipe) -> Self:
        return cast(Self, super().through(recipe))

    def limits(self, recipe: Recipe) -> Span | None:
        """The range of what `recipe` gives for any number, if it is bounded."""
        return _limits(replace(self, curve=Curve()).through(recipe).curve)


def _limits(curve: Curve) -> Span | None:
    ends = curve(np.array([[-np.inf], [np.inf]]))
    if curve.is_monotone and (np.abs(ends) <= 1 << 32).all():
        return Span(int(ends.min()), int(ends.max()))
    return None


@dataclass(frozen=True, eq=False)
class FloatInput(Value):
    """The model's input before its first quantizer. Its node is only a placeholder."""

    graph_input: PendingInput

    def quantized(self, recipe: Recipe, format: IntFormat | None = None) -> Value:
        pending = self.through(recipe)
        if not (limits := _limits(pending.curve) or self.limits(recipe)):
            raise InputError("as the first quantizer, it must have a scale and a range of 32 bits")

        def on_frames(rows: np.ndarray) -> np.ndarray:
            rows = shared(rows.reshape(-1, self.graph_input.size[2], *rows.shape[1:]))
            return (
                rows[0] if len(rows) == 1 else rows.reshape(*self.graph_input.size, *rows.shape[2:])
            )

        steps = tuple(
            replace(
                step, constants=tuple(on_frames(c) if len(c) > 1 else c for c in step.constants)
            )
            for step in pending.curve.steps
        )
        node = self.graph_input.enter(steps, limits)
        return Value(node, Curve(single=node.span.format.bits <= 24), pending.places)


@dataclass(frozen=True, eq=False)
class Tail(Tensor):
    """What the host computes from nodes. To its steps, `operands` are the earlier results."""

    operands: tuple["Tail | Node", ...]
    steps: tuple[Step, ...]
    size: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor, precision: str = "float32") -> "Tail":
        if isinstance(tensor, Tail):
            return tensor
        value = stream(tensor)
        steps = Step("cast", (precision,)), *value.curve.steps
        return cls((value.node,), (*steps, *moves(value.node.shape, value.places)), value.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size

    def moved(self, move: Move) -> "Tail":
        places = np.asarray(move(np.arange(np.prod(self.size)).reshape(self.size)))
        if not places.size:
            raise InputError("its result is empty")
        return Tail((self,), slicing(self.size, places) or moves(self.size, places), places.shape)

    def then(self, operation: str, *constants: ArrayLike | str) -> "Tail":
        # An integer constant would widen float32 arithmetic to float64.
        dtype = np.float32 if operation in (*AFFINE, "min", "max") else None
        given = tuple(c if isinstance(c, str) else np.asarray(c, dtype) for c in constants)
        probe = run([step := Step(operation, given)], np.zeros((1, *self.size), np.float32))
        if probe.ndim != len(self.size) + 1 or probe.size > np.prod(self.size):
            raise InputError("it repeats the model's result")
        return Tail((self,), (step,), probe.shape[1:])

    def flattened(self) -> tuple[tuple[Node, ...], tuple[Step, ...]]:
        """The nodes that it reads, and all the steps from those."""
        tails = depth_first([self], lambda x: [y for y in x.operands if isinstance(y, Tail)])
        nodes = tuple(dict.fromkeys(y for x in tails for y in x.operands if isinstance(y, Node)))
        position: dict[Tail | Node, int] = {node: k for k, node in enumerate(nodes)}
        steps: list[Step] = []
        for tail in tails:
            results = [position[operand] for operand in tail.operands]
            for step in tail.steps:
                at = len(nodes) + len(steps)
                steps.append(replace(step, sources=tuple(results[k] - at for k in step.sources)))
                results.append(at)
            position[tail] = results[-1]
        return nodes, tuple(steps)


class NoInputQuantizer(InputError):
    """A layer reads an input before any quantizer. The message is the input's name."""


def stream(tensor: Tensor | None) -> Value:
    """The tensor as a stream of integers in hardware, or an error if it is anything else."""
    if isinstance(tensor, Opaque):
        tensor.refuse()
    if isinstance(tensor, FloatInput):
        raise NoInputQuantizer(tensor.graph_input.name)
    if isinstance(tensor, Tail):
        raise InputError("it follows a softmax or a top-k, which only the end of a model can have")
    if not isinstance(tensor, Value):
        raise InputError("its data is missing or constant")
    return tensor


def constant(tensor: Tensor | None, role: str = "parameter") -> Constant:
    if isinstance(tensor, Opaque):
        tensor.refuse()
    if not isinstance(tensor, Constant):
        raise InputError(f"its {role} is {'missing' if tensor is None else 'not constant'}")
    return tensor


def known(tensor: Tensor | None, role: str = "parameter") -> np.ndarray:
    """The values of a tensor that must be constant."""
    return constant(tensor, role).values
