"""Bringing a tensor's stream into the order that a layer reads."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hwgen.model.graph import Add, Conv, Function, Linear, Node, Requantize, Table, conv, crop
from hwgen.model.graph.curve import Curve
from hwgen.model.graph.functions import ELEMENTWISE
from hwgen.model.graph.state import follows_state
from hwgen.model.importers.crops import cropped
from hwgen.model.importers.pending_input import UnorderedInput
from hwgen.model.importers.stand_ins import Placeholder, is_guessed
from hwgen.model.importers.tensors import Skipped, Tensor, Value, stream
from hwgen.util.errors import InputError

MAX_SHUFFLED_CHANNELS = 2048


class Relayout(Exception):
    """Restarts the import with an input in the order that its first layer reads.

    The host then reorders each frame.
    """

    def __init__(self, port: str, order: np.ndarray) -> None:
        self.port, self.order = port, order


class OutOfOrder(InputError):
    """An operator reads a stream's values in an order that the graph cannot express."""


def map_places(value: Value, axis: int) -> np.ndarray:
    """Each element's position in the stream, as (height, width, channels)."""
    if not 2 <= len(value.shape) <= 4 or value.shape[0] != 1:
        if is_guessed(value):
            raise Skipped
        raise InputError(f"its input has shape {value.shape}; only 1-D and 2-D maps are supported")
    places = np.moveaxis(value.places, axis, -1)[0]
    return places.reshape((1,) * (3 - places.ndim) + places.shape)


def as_map(tensor: Tensor | None, axis: int) -> Value:
    """The tensor streamed as a (height, width, channels) map, with its curve per channel."""
    value = stream(tensor)
    return in_order(value, map_places(value, axis))


def like(result: Value, tensor: Tensor, axis: int) -> Value:
    """A (1, height, width, channels) result with the rank and the channel axis of `tensor`."""
    kept = (1, *result.shape[5 - len(tensor.shape) :])
    return result.moved(lambda places: np.moveaxis(places.reshape(kept), -1, axis))


def channel_axis(value: Value, touched: Collection[int] = ()) -> int:
    """Infers the channel axis for an operator that names none, but changes `touched` axes."""
    axes = sorted((1, len(value.shape) - 1), key=lambda axis: axis in touched)
    if is_guessed(value):
        return axes[0]
    maps = {axis: map_places(value, axis) for axis in axes}
    in_step = [axis for axis in axes if _channels_taken(value, maps[axis]) is not None]
    whole = [axis for axis in in_step if maps[axis].shape == value.node.shape]
    # A map whose rows were joined into one still has its channels where the stream has them.
    joined = [axis for axis in in_step if maps[axis].shape[2] == value.node.shape.channels]
    # So has a crop.
    in_pixel = [axis for axis in axes if _is_one_pixel(maps[axis][0, 0], value.node)]
    return [*whole, *joined, *in_pixel, *axes][0]


def _is_one_pixel(places: np.ndarray, node: Node) -> bool:
    """Whether these are clearly the channels of one of the node's several pixels."""
    depth = node.shape.channels
    return (
        node.shape.size > depth and (len(places) > 1 or depth == 1) and not np.ptp(places // depth)
    )


def in_order(value: Value, places: np.ndarray) -> Value:
    """The tensor of the elements at `places`, (height, width, channels), streamed in that order."""
    value, channels = in_pixel_order(value, places)
    if not np.array_equal(channels, np.arange(value.node.shape.channels)):
        node = _selected(value.node, channels) or _shuffled(value.node, channels)
        value = Value.of(node, value.curve.taken(channels))
    height, width, depth = places.shape
    value = value.reshaped((height, width, depth))
    return Value.of(value.node, value.curve)


def in_pixel_order(value: Value, places: np.ndarray) -> tuple[Value, np.ndarray]:
    """The value, and the channels to take from each of its pixels to get `places`."""
    if is_guessed(value):
        return Value.of(Placeholder.of(places.shape), Curve()), np.arange(places.shape[2])
    if places.shape[:2] != (1, 1) and (entry := unordered_input(value.node)):
        raise Relayout(entry.port, places)
    # Loops and their readers take small parts of long streams, so zero weights would cost most.
    is_part = places.size < value.node.shape.size and follows_state(value.node)
    if is_part and (found := cropped(value, places)):
        return found
    height, width = places.shape[:2]
    depth, rest = divmod(value.node.shape.size, height * width)
    for size in [(height, width, depth)] * (not rest) + [value.node.shape]:
        if (channels := _channels_taken(value, places, size[2])) is not None:
            return value.reshaped(size), channels
    if found := cropped(value, places):
        return found
    raise OutOfOrder("it reads pixels in another order, which only the host can do")


def _channels_taken(value: Value, places: np.ndarray, depth: int = 0) -> np.ndarray | None:
    depth = depth or value.node.shape.channels
    pixels = value.node.shape.size // depth
    if places.size % pixels:
        return None
    channels = places.reshape(pixels, -1) - depth * np.arange(pixels)[:, None]
    return channels[0] if (channels == channels[0]).all() and channels.max() < depth else None


def unordered_input(node: Node) -> UnorderedInput | None:
    """The input whose order `node` keeps, if no layer has chosen that order yet."""
    while isinstance(node, (*ELEMENTWISE, Add)):
        node = node.sources[0]
    return node if isinstance(node, UnorderedInput) else None


def _selected(node: Node, channels: np.ndarray) -> Node | None:
    """`node` rebuilt to compute only these channels in this order, or None if it cannot be."""
    if isinstance(node, Conv) and node.groups == 1:
        return replace(node, weights=node.weights[channels], bias=node.bias[channels])
    if not isinstance(node, ELEMENTWISE) or not (source := _selected(node.source, channels)):
        return None
    return for_channels(node, source, channels)


def for_channels(node: Node, source: Node, channels: np.ndarray) -> Node:
    """An elementwise node on another source, which holds these channels of its own source."""

    def taken(rows: np.ndarray) -> np.ndarray:
        return rows[channels] if len(rows) > 1 else rows

    if isinstance(node, Table):
        return replace(node, source=source, entries=taken(node.entries))
    if isinstance(node, Function):
        return replace(node, source=source, curve=node.curve.taken(channels))
    if isinstance(node, Linear):
        times, plus = (taken(np.atleast_1d(rows)) for rows in (node.times, node.plus))
        return replace(node, source=source, times=times, plus=plus)
    assert isinstance(node, Requantize)
    old = node.requantizer
    multiplier, shift, offset = taken(old.multiplier), taken(old.shift), taken(old.offset)
    new = replace(old, multiplier=multiplier, shift=shift, offset=offset, nudge=taken(old.nudge))
    return replace(node, source=source, requantizer=new)


def _shuffled(node: Node, channels: np.ndarray) -> Node:
    is_large = max(node.shape.channels, len(channels)) > MAX_SHUFFLED_CHANNELS
    if (np.diff(channels) == 1).all() and (is_large or follows_state(node)):
        return crop(node, channels=slice(channels[0], channels[-1] + 1))
    if is_large:
        raise OutOfOrder(f"it reorders over {MAX_SHUFFLED_CHANNELS} channels")
    return conv(node, np.eye(node.shape.channels, dtype=int)[channels][:, None, None])


def spatial_axes(rank: int, axis: int) -> list[int]:
    """The axes of a tensor other than the batch's, and `axis`, which has its channels."""
    return [other for other in range(1, rank) if other != axis % rank]
