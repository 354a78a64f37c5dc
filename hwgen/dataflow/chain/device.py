"""The hardware of one device of a chain."""

from dataclasses import dataclass, field
from typing import Any

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib.data import View
from amaranth.lib.wiring import In, Member, Out

from hwgen.blocks.streams import Beat
from hwgen.dataflow.chain.link_end import LinkEnd, Words, join_words, words_port
from hwgen.dataflow.hardware.pipeline import Pipeline
from hwgen.dataflow.stream_format import StreamFormat
from hwgen.hdl.block import Block, Instances, Submodules
from hwgen.hdl.record import ABSENT, Record
from hwgen.hdl.stream import Stream, connect, connect_while, with_payload
from hwgen.interface import CORE
from hwgen.parts import Resources
from hwgen.streams.plan import ShellPlan
from hwgen.streams.shell import Shell

#: The names of instances. The link ends' are also those of their ports.
LAYERS, UPSTREAM, DOWNSTREAM = "layers", "link_before", "link_after"


class HostShell(Shell):
    """Packs the streams to or from the host. Those of a link pass straight through."""

    def _others(self) -> dict[str, Member]:
        packed = {"error", *(bus.member for bus in self.plan.core.streams)}
        return {name: x for name, x in self.core.signature().members.items() if name not in packed}

    def ports(self) -> Shell.Ports:
        return super().ports().preceded(self._others())

    def build(self, m: Module, io: Shell.Ports, inner: Instances) -> None:
        super().build(m, io, inner)
        core = inner.one(CORE, Record)
        for name, member in self._others().items():
            ends = getattr(io, name), getattr(core, name)
            connect(m, *(ends if member.flow == In else ends[::-1]))


@dataclass(frozen=True)
class Device(Block):
    """Some layers of a pipeline, between links to the devices before and after them.

    The ports of `layers` lead to a link in the order of its streams or, without one, to the host.
    """

    layers: Pipeline = field(repr=False)
    upstream: LinkEnd | None = field(repr=False)
    downstream: LinkEnd | None = field(repr=False)
    #: If the host's streams are packed.
    shell: ShellPlan | None = field(default=None, repr=False)

    class Ports(Record):
        """These follow the host's streams."""

        link_before: Words = ABSENT
        link_after: Words = ABSENT
        #: High from any fault in the chain until reset.
        error: Signal
        #: High while each link is connected, and there is no error.
        link_up: Signal

    @property
    def ends(self) -> dict[str, LinkEnd]:
        ends = {UPSTREAM: self.upstream, DOWNSTREAM: self.downstream}
        return {name: end for name, end in ends.items() if end}

    @property
    def in_formats(self) -> dict[str, StreamFormat]:
        return {} if self.upstream else self.layers.in_formats

    @property
    def out_formats(self) -> dict[str, StreamFormat]:
        return {} if self.downstream else self.layers.out_formats

    @property
    def path(self) -> tuple[str, ...]:
        """The instances from here down to the layers' parent."""
        return (LAYERS, CORE) if self.shell else (LAYERS,)

    @property
    def _inside(self) -> Block:
        return HostShell(self.layers, self.shell) if self.shell else self.layers

    def ports(self) -> Ports:
        members = self._inside.signature().members
        streams = {port: members[port] for port in self.in_formats | self.out_formats}
        links = {name: words_port(end.link) for name, end in self.ends.items()}
        return self.Ports(**links, error=Out(1), link_up=Out(1)).preceded(streams)

    def submodules(self) -> Submodules:
        return {LAYERS: self._inside, **self.ends}

    def build(self, m: Module, io: Ports, inner: Instances) -> None:
        layers: Any = inner.one(LAYERS, Record)
        ends = {name: inner.one(name, LinkEnd.Ports) for name in self.ends}
        for name, end in ends.items():
            join_words(m, end.words, getattr(io, name))
            m.d.comb += end.halt.eq(io.error)
        with m.If(Cat(layers.error, *(end.fault for end in ends.values())).any()):
            m.d.sync += io.error.eq(1)
        m.d.sync += io.link_up.eq(Cat(~io.error, *(end.connected for end in ends.values())).all())
        for k, port in enumerate(self.layers.in_formats):
            if self.upstream:
                connect(m, ends[UPSTREAM].streams[k], _data(getattr(layers, port)))
            else:
                connect_while(m, getattr(io, port), getattr(layers, port), io.link_up)
        for k, port in enumerate(self.layers.out_formats):
            if self.downstream:
                connect(m, _data(getattr(layers, port)), ends[DOWNSTREAM].streams[k])
            else:
                connect(m, getattr(layers, port), getattr(io, port))

    def own_cost(self) -> Resources:
        return Resources(lut=2 + len(self.in_formats), ff=2)


def _data(beats: Stream[Beat]) -> Stream[View]:
    """A link carries no `last`. Both devices count the beats of a frame."""
    return with_payload(beats, beats.payload.data)
