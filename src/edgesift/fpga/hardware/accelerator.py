"""The whole pipeline between its two AXI-Stream ends, as the text of one Verilog file."""

from amaranth import ClockDomain, Module, Signal

from edgesift.fpga.hardware.argmax import argmax
from edgesift.fpga.hardware.layers import in_pooling_order, multiply, pool
from edgesift.fpga.hardware.library import Library
from edgesift.fpga.hardware.pipeline import Beats, Counter, credit_counter, deserialise, flag, named, register
from edgesift.fpga.hardware.window import Credits, credits_for, memory, slide
from edgesift.fpga.layers import Matrix
from edgesift.fpga.planning import Plan
from edgesift.fpga.resources import Store, answer_store

_TOP = "accelerator"
_HEADER = """\
// A binary network, written by edgesift. The top module is `accelerator`; aresetn is synchronous.
// s_axis: {0} rows of {1} pixels, a pixel a beat, with a byte for each channel and the first channel lowest.
// m_axis: {classes} beats an image, one for each class. tdata[31:0] is its float32 logit, and tdata[63:32] is
// the class that leads so far. So the beat with tlast holds the winner.
/* verilator lint_off WIDTH */
/* verilator lint_off UNSIGNED */
/* verilator lint_off CMPCONST */
/* verilator lint_off CASEINCOMPLETE */
"""


def accelerator_verilog(plan: Plan) -> str:
    library, logits = Library(plan.price), plan.network.logits
    stores = [
        Store(unit.buffer_words(plan.cycles), unit.word_bits, plan.price, writable=True)
        for unit in plan.units
    ]
    queue = answer_store(logits, plan.price, plan.cycles)
    credits = [
        *map(credits_for, plan.units, stores),
        Credits(queue.depth // logits.classes, 1, Signal(name="freed"), 1),
    ]

    top = Module()
    top.domains.sync = domain = ClockDomain()
    aclk, aresetn = Signal(name="aclk"), Signal(name="aresetn")
    top.d.comb += [domain.clk.eq(aclk), domain.rst.eq(~aresetn)]
    beats, input_ports = _input_stream(top, plan, credits[0])
    for index, (unit, store) in enumerate(zip(plan.units, stores, strict=True)):
        top.submodules[f"layer_{index}"] = m = Module()
        pixels = beats if isinstance(unit.layer, Matrix) else in_pooling_order(unit, beats)
        taps = slide(m, unit, store, pixels, *credits[index : index + 2])
        if isinstance(unit.layer, Matrix):
            beats = multiply(m, library, f"{_TOP}_layer_{index}", unit, unit.layer, taps)
        else:
            beats = pool(m, unit, taps)
    top.submodules.winner = m = Module()
    beats = argmax(m, library, f"{_TOP}_winner", logits, beats)
    output_ports = _output_stream(top, beats, logits.classes, queue, credits[-1])
    library.add(_TOP, top, [aclk, aresetn, *input_ports, *output_ports])
    return _HEADER.format(*plan.network.layers[0].shape, classes=logits.classes) + "\n".join(
        library.texts[::-1]
    )


def _input_stream(m: Module, plan: Plan, credits: Credits) -> tuple[Beats, list[Signal]]:
    _, columns, channels = plan.network.layers[0].shape
    ports = tvalid, tready, tdata = _ports("s_axis", tvalid=1, tready=1, tdata=8 * channels)
    taken = named(m, tvalid & tready)
    m.d.comb += tready.eq(credits.has_row(m, Counter(m, columns, taken).wraps))
    joined = plan.units[0].channels // channels
    valid, (pixels,) = deserialise(m, flag(m, taken), [register(m, tdata)], joined)
    return Beats(valid, pixels), ports


def _output_stream(m: Module, beats: Beats, classes: int, store: Store, credits: Credits) -> list[Signal]:
    """A queue whose memory's read register is the stream's own."""
    ports = tvalid, tready, tlast, tdata = _ports("m_axis", tvalid=1, tready=1, tlast=1, tdata=64)
    m.submodules.queue = queue = memory(store)
    writer, reader, reads = queue.write_port(), queue.read_port(), Signal()
    has_beat = credit_counter(m, -1, store.depth, beats.valid, reads)
    sent = Counter(m, classes, named(m, tvalid & tready))
    m.d.comb += [
        writer.addr.eq(Counter(m, store.depth, beats.valid).index),
        writer.data.eq(beats.data),
        writer.en.eq(beats.valid),
        reads.eq(has_beat & (tready | ~tvalid)),
        reader.addr.eq(Counter(m, store.depth, reads).index),
        reader.en.eq(reads),
        tdata.eq(reader.data),
        tlast.eq(sent.is_last),
    ]
    m.d.sync += [tvalid.eq(reads | tvalid & ~tready), credits.freed.eq(sent.wraps)]
    return ports


def _ports(stream: str, **widths: int) -> list[Signal]:
    return [Signal(width, name=f"{stream}_{name}") for name, width in widths.items()]
