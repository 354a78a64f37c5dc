"""One device's end of a link: its streams on one side, and the link's words on the other."""

from dataclasses import dataclass, field
from math import ceil

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib.wiring import In, Member, Out

from hwgen.blocks.crossing import AsyncFifo, Synchronizer
from hwgen.blocks.fifo import Fifo
from hwgen.blocks.registers import named
from hwgen.blocks.streams import SkidBuffer
from hwgen.dataflow.chain import endpoint
from hwgen.dataflow.chain.channels import Channels, Demultiplexer, Multiplexer
from hwgen.dataflow.chain.endpoint import Endpoint
from hwgen.dataflow.chain.link import COMPENSATION_CYCLES, READY_SHARE, Link, Traffic
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.domains import Domain
from hwgen.hdl.record import Record
from hwgen.hdl.stream import Stream, always_ready, connect, connect_while, stream
from hwgen.parts import Fabric, Resources

#: It outlasts the link's longest pause, and costs no more LUT RAM than half as much.
_CROSSING_DEPTH = 32


def delays(traffic: Traffic, index: int, fabric: Fabric) -> tuple[int, int]:
    """The most cycles for a beat of that stream to cross the link, and for its credit to return."""
    link, count = traffic.link, len(traffic.formats)

    def crossing(waited_words: float) -> float:
        words = waited_words + 1 + endpoint.latency(link)
        return ceil(words / READY_SHARE) + COMPENSATION_CYCLES + link.delay

    # A beat may just have missed its slot, and the next may be half a spacing late.
    waited = 2 * float(traffic.spacing(index)) if count > 1 else 0
    outward = AsyncFifo.LATENCY + crossing(waited) + Fifo.LATENCY + fabric.deep
    own = AsyncFifo.LATENCY + SkidBuffer.LATENCY * fabric.deep
    return link.cycles(outward) + own, link.cycles(crossing(count))


class Words(Record):
    """The pair of streams that a link offers."""

    tx: Stream[Signal]
    #: It cannot be stalled.
    rx: Stream[Signal]


def words_port(link: Link) -> Member:
    return Out(Words(tx=Out(stream(link.width)), rx=In(always_ready(link.width))).signature)


def join_words(m: Module, inner: Words | Endpoint.Ports, outer: Words) -> None:
    connect(m, inner.tx, outer.tx)
    connect(m, outer.rx, inner.rx)


@dataclass(frozen=True)
class LinkEnd(Block):
    """Takes streams to or from a link. All but a small FIFO for each runs on the link's clock.

    The link's side has no reset of its own. The device's reset sends it a request, which stays
    until it is acknowledged, so the reset may be short, and the link's clock may start late.
    """

    link: Link = field(repr=False)
    domain: Domain = field(repr=False)
    channels: Multiplexer | Demultiplexer = field(repr=False)
    #: Both ends must have the same. It tells this link from those of other designs.
    identity: int = field(repr=False)

    class Ports(Record):
        streams: list[Stream[Signal]]
        words: Words
        #: A register. It stops the link, which the other end takes as a fault.
        halt: Signal
        #: No stream moves before this is high.
        connected: Signal
        fault: Signal

    @property
    def _sends(self) -> bool:
        return isinstance(self.channels, Multiplexer)

    @property
    def kind(self) -> str:
        return "link_sender" if self._sends else "link_receiver"

    def ports(self) -> Ports:
        beats = (In if self._sends else Out)(stream(self.channels.widest))
        return self.Ports(
            streams=beats.array(len(self.channels.buffers)),
            words=words_port(self.link),
            halt=In(1),
            connected=Out(1),
            fault=Out(1),
        )

    def _greeting(self, *, downstream: bool) -> int:
        """It is never zero, as the first word after the greetings is."""
        return (self.identity << 2 | downstream << 1 | 1) % (1 << self.link.width - 1)

    def submodules(self) -> Submodules:
        channels, fabric = self.channels, self.channels.fabric
        source, sink = (None, self.domain) if self._sends else (self.domain, None)
        ours, theirs = (self._greeting(downstream=x) for x in (self._sends, not self._sends))
        return {
            "crossing": [
                AsyncFifo(fifo.width, fabric, source, sink, _CROSSING_DEPTH)
                for fifo in channels.buffers
            ],
            "channels": channels,
            "endpoint": Endpoint(self.link, fabric, *channels.word_bits, (ours, theirs)),
            "commands": Synchronizer(2, self.domain),
            "acknowledge": Synchronizer(1),
            "status": Synchronizer(2),
        }

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        channels, end = inner.one("channels", Channels.Ports), inner.one("endpoint", Endpoint.Ports)
        commands, acknowledge, status = (
            inner.one(name, Synchronizer.Ports) for name in ("commands", "acknowledge", "status")
        )
        reset_request = Signal(init=1)
        link_reset = named(m, commands.o[0], "link_reset")
        m.d.comb += [commands.i.eq(Cat(reset_request, io.halt)), end.halt.eq(commands.o[1])]
        m.d.comb += acknowledge.i.eq(link_reset)
        with m.If(acknowledge.o):
            m.d.sync += reset_request.eq(0)
        m.d.comb += status.i.eq(Cat(end.connected, end.fault))
        m.d.comb += status.clear.eq(reset_request | acknowledge.o)
        m.d.comb += Cat(io.connected, io.fault).eq(status.o)
        inner.clock_by(self.domain, "channels", "endpoint")
        inner.reset_while(link_reset, "channels", "endpoint", alone=True)
        # Were the FIFOs' pointers reset while the link still ran, it would send what is not there.
        inner.reset_while(acknowledge.o, "crossing", alone=True)

        m.d.comb += [end.i.eq(channels.word), channels.take.eq(end.take)]
        m.d.comb += channels.received.eq(end.o)
        join_words(m, end, io.words)
        fifos = inner.each("crossing", AsyncFifo.Ports)
        for fifo, ours, links in zip(fifos, io.streams, channels.streams, strict=True):
            if self._sends:
                connect_while(m, ours, fifo.i, io.connected)
                connect(m, fifo.o, links)
            else:
                connect(m, links, fifo.i)
                connect_while(m, fifo.o, ours, io.connected)
            m.d.comb += (fifo.o_clear if self._sends else fifo.i_clear).eq(link_reset)

    def own_cost(self) -> Resources:
        return Resources(lut=2 + len(self.channels.buffers), ff=1)
