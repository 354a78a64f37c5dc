"""The one kind of stream: `payload` moves in each cycle in which `valid` and `ready` are high."""

from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, overload

from amaranth.hdl import Const, Module, ShapeLike, Signal, Value, ValueLike
from amaranth.lib import stream as amaranth_stream
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hwgen.hdl.record import Assignable, Record, RecordT, assign

Payload_co = TypeVar("Payload_co", covariant=True)
Payload = TypeVar("Payload")


class Stream(Protocol[Payload_co]):
    """The type of a stream port, such as `Stream[Signal]`, or `Stream[Command]` for a record."""

    valid: Signal
    ready: Signal

    @property
    def payload(self) -> Payload_co: ...


@dataclass(eq=False)
class StreamView(Generic[Payload]):
    """Existing signals, seen as a stream. It adds no hardware."""

    payload: Payload
    valid: Signal
    ready: Signal


class Bits(Protocol):
    """A payload that is one value, in any layout."""

    def eq(self, value: ValueLike, /) -> Any: ...


def with_payload(source: Stream[Any], payload: Payload) -> Stream[Payload]:
    """The handshake of `source` with another payload, usually a function of its own."""
    return StreamView(payload, source.valid, source.ready)


def stream(payload: ShapeLike | Record) -> wiring.Signature:
    """A stream as its source sees it. Each field of a record is a Verilog port of its own."""
    if isinstance(payload, Record):
        return wiring.Signature(
            {"payload": Out(payload.signature), "valid": Out(1), "ready": In(1)}
        )
    return amaranth_stream.Signature(payload)


def always_ready(payload: ShapeLike) -> wiring.Signature:
    """A stream without back-pressure. Its `ready` is the constant 1, and has no Verilog port."""
    return amaranth_stream.Signature(payload, always_ready=True)


@overload
def connect(m: Module, source: Stream[RecordT], sink: Stream[Assignable[RecordT]]) -> None: ...
@overload
def connect(m: Module, source: Stream[Bits], sink: Stream[Bits]) -> None: ...
def connect(m: Module, source: Stream[Any], sink: Stream[Any]) -> None:
    """Join two streams of one record, or two whose payloads have the same bits in any layout."""
    given, taken = source.payload, sink.payload
    m.d.comb += taken.eq(given) if isinstance(taken, ValueLike) else assign(taken, given)
    m.d.comb += sink.valid.eq(source.valid)
    if not isinstance(source.ready, Const):
        m.d.comb += source.ready.eq(sink.ready)
    elif not isinstance(sink.ready, Const):
        raise TypeError("an always-ready stream cannot feed a sink that may stall")


def connect_while(m: Module, source: Stream[Any], sink: Stream[Any], is_open: Value) -> None:
    """As `connect`, but while `is_open` is low neither side sees a handshake."""
    m.d.comb += sink.payload.eq(source.payload)
    m.d.comb += [sink.valid.eq(source.valid & is_open), source.ready.eq(sink.ready & is_open)]
