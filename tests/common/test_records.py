import pytest

from pdes.common.records import Int32, Record, UInt8
from pdes.mpi.envelopes import Envelope
from pdes.network.events import Packet, ShortPacket


class Base(Record, size_bytes=24, from_end="last"):
    first: UInt8
    last: int
    before_last: UInt8


def offsets(record):
    return {name: offset for name, (_, offset) in record.dtype.fields.items()}


def test_a_subclass_fills_the_room_between_the_ends():
    class Filled(Base, from_end="third"):
        second: Int32
        third: Int32

    assert offsets(Filled) == {"first": 0, "second": 4, "third": 8, "before_last": 15, "last": 16}


def test_the_ends_may_not_overlap():
    with pytest.raises(ValueError, match="Overfilled needs 25 bytes, and may have 24"):

        class Overfilled(Base):
            second: int


def test_a_short_packet_keeps_what_the_higher_layers_need():
    size_bytes = ShortPacket.dtype.itemsize
    left_out = {name for name, offset in offsets(Envelope).items() if offset >= size_bytes}
    assert left_out - offsets(Packet).keys() == {"number"}  # which only reassembly needs
