"""The Verilog modules beside the top one: ROMs, and neurons that are defined once and instantiated often."""

import numpy as np
from amaranth import ClockSignal, Instance, Module, Signal, Value
from amaranth.back import verilog

from edgesift.fpga.resources import Store
from edgesift.model import Array

TABLE_CYCLES = 2

# Written as text, because Amaranth handles a memory's content one bit at a time. A block RAM's output is slow
# and gets the second register; in LUTs that register is cheaper on the address.
_TABLE = """module {name}(input clk, input [{address_top}:0] address, output reg [{top}:0] data);
  (* rom_style = "{style}" *) reg [{top}:0] words [0:{last}];
{words}
  reg [{held_top}:0] held;
  always @(posedge clk) begin
    held <= {first};
    data <= {second};
  end
endmodule
"""


class Library:
    def __init__(self, price: float) -> None:
        self.price = price
        self.texts: list[str] = []

    def add(self, name: str, m: Module, ports: list[Signal]) -> None:
        self.texts.append(verilog.convert(m, name, ports=ports, emit_src=False, strip_internal_attrs=True))

    def table(self, m: Module, name: str, rows: Array, address: Value) -> Value:
        """The row of bits at an address, TABLE_CYCLES later."""
        depth, width = rows.shape
        in_blocks = Store(depth, width, self.price).in_blocks
        words = (int.from_bytes(row, "little") for row in np.packbits(rows, axis=1, bitorder="little"))
        text = _TABLE.format(
            name=name,
            address_top=len(address) - 1,
            top=width - 1,
            last=depth - 1,
            style="block" if in_blocks else "logic",
            words="\n".join(f"  initial words[{at}] = {width}'h{word:x};" for at, word in enumerate(words)),
            held_top=(width if in_blocks else len(address)) - 1,
            first="words[address]" if in_blocks else "address",
            second="held" if in_blocks else "words[held]",
        )
        self.texts.append(text)
        data = Signal(width)
        m.submodules[name] = Instance(name, i_clk=ClockSignal(), i_address=address, o_data=data)
        return data


def as_bits(numbers: Array, bits: int) -> Array:
    """Rows of whole numbers as rows of their bits, the lowest first."""
    places = np.arange(bits).astype(numbers.dtype)
    rows: Array = (numbers[..., None] >> places & 1).astype(bool).reshape(len(numbers), -1)
    return rows
