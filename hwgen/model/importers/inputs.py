"""A model's inputs as symbolic tensors: their order, and the integers that they become."""

import re
from collections.abc import Sequence

import numpy as np

from hwgen.model.graph import Input, Step
from hwgen.model.graph.curve import Curve
from hwgen.model.importers.network import ModelInput
from hwgen.model.importers.pending_input import PendingInput
from hwgen.model.importers.rearranging import moves
from hwgen.model.importers.tensors import FloatInput, Value
from hwgen.numerics import IntFormat, Span
from hwgen.util.errors import InputError, unknown


def input_formats(ports: Sequence[ModelInput], option: str | None) -> dict[str, str]:
    """`--input-format` by input: one format for all, or pairs like `image=uint8,speed=int8`."""
    names = [port.name for port in ports]
    if not option or "=" not in option:
        return dict.fromkeys(names, option) if option else {}
    # A name may hold commas and equals signs, but a format holds neither.
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pair = rf"(?s)({known}|.*?)=([^=,]+)(?:,|\Z)"
    if re.sub(pair, "", option):
        raise InputError(f"input_format is {option!r:.80}. Write it like image=uint8,speed=int8.")
    formats = {}
    for given, format in re.findall(pair, option):
        if (name := given if given in names else given.strip()) not in names:
            raise unknown("input", name, names)
        formats[name] = format
    return formats


def possible_orders(port: ModelInput, wanted: np.ndarray) -> list[np.ndarray]:
    """The orders in which the host could send a frame, for a layer that reads it at `wanted`."""
    indices = np.arange(np.prod(port.shape)).reshape(port.frame_shape)
    # Its channels may be first or last.
    usual = [x.reshape(-1, *(1, *x.shape)[-2:]) for x in (np.moveaxis(indices, 0, -1), indices)]
    if not np.array_equal(np.sort(wanted, None), indices.ravel()):
        return usual
    # An operator that names no channel axis, such as a mean, may have guessed the wrong one.
    return [wanted, *[order for order in usual if not np.array_equal(order, wanted)][:1]]


def input_tensor(
    port: ModelInput, format: str | None, order: np.ndarray | None
) -> tuple[PendingInput, Value]:
    """The graph input, sent in `order` if that is known, and the model's tensor for it."""
    count, dtype = int(np.prod(port.shape)), np.dtype(port.dtype)
    is_ordered = order is not None
    order = np.arange(count).reshape(1, 1, count) if order is None else order
    places = np.empty(port.shape, np.int32)
    places.reshape(-1)[order.ravel()] = np.arange(count, dtype=np.int32)
    size = order.shape[0], order.shape[1], order.shape[2]
    entry = PendingInput(port.name, size, is_ordered, moves(port.frame_shape, order))
    if format := format or port.format or (dtype.name if dtype.kind in "iu" else None):
        span, steps, curve = _input_coding(format, dtype)
        return entry, Value(entry.enter(steps, span), curve, places)
    entry.layout += (Step("cast", ("float32",)),) * (dtype != np.float32)
    return entry, FloatInput(Input((1, 1, count), Span(0, 0)), Curve(), places, entry)


def _input_coding(format: str, dtype: np.dtype) -> tuple[Span, tuple[Step, ...], Curve]:
    """The integers of an input format, the host steps that make them, and the inverse of those."""
    check = Step("check_whole")
    if format.strip().lower() == "bipolar":
        steps = Step("add", (1.0,)), Step("multiply", (0.5,)), check
        return Span(0, 1), steps, Curve.affine(2, -1, single=True)
    name, _, divisor = (part.strip() for part in format.partition("/"))
    integers = IntFormat.parse(name)
    if not re.fullmatch(r"([1-9][0-9]{0,8})?", divisor) or (divisor and dtype.kind != "f"):
        raise InputError(
            f"input_format is {format!r}. Write it like uint8, or like uint8/255 if the model "
            "takes floats that are such integers divided by 255."
        )
    if integers.bits > 24:
        raise InputError(
            f"the input is {integers}, over the limit of 24 bits. Give a narrower --input-format."
        )
    if dtype.kind != "f":
        limits = IntFormat(8 * dtype.itemsize, dtype.kind == "i")
        return Span(max(integers.min, limits.min), min(integers.max, limits.max)), (), Curve()
    scaling = (Step("multiply", (float(divisor),)),) if divisor else ()
    return integers.span, (*scaling, check), Curve().then("divide", int(divisor or 1))
