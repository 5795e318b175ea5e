import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflexarc.drivers.servos.dynamixel import DYNAMIXEL
from reflexarc.drivers.servos.feetech import FEETECH

tricky_bytes = st.lists(st.sampled_from([0, 1, 0xFD, 0xFF, 0xFF]), max_size=20).map(bytes)


def split_in_pieces(family, stream, size):
    found, unfinished = [], b""
    for at in range(0, len(stream), size):
        packets, unfinished = family.split(unfinished + stream[at : at + size])
        found += packets
    return found


@settings(deadline=None, derandomize=True)
@given(noise=tricky_bytes, data=tricky_bytes, size=st.integers(1, 40))
def test_a_packet_is_found_after_noise_however_it_arrives(noise, data, size):
    stream = noise + DYNAMIXEL.packet(5, b"\x55" + data)
    assert split_in_pieces(DYNAMIXEL, stream, size) == [(5, b"\x55" + data)]


@pytest.mark.parametrize("size", [1, 3, 100])
def test_any_one_damaged_byte_loses_its_own_packet_and_no_other(family, size):
    first, second = family.packet(1, b"\x55\0abcd"), family.packet(2, b"\x55\0efgh")
    for at in range(len(first)):
        for byte in {0, 3, 0x80, 0xFE, 0xFF} - {first[at]}:
            stream = first[:at] + bytes([byte]) + first[at + 1 :] + second
            assert split_in_pieces(family, stream, size) == [(2, b"\x55\0efgh")]


def test_signed_registers_are_read_in_each_makers_way():
    assert FEETECH.block("position", "velocity", "load").unpack(bytes.fromhex("0580 6400 f405")) == [-5, 100, -500]
    assert DYNAMIXEL.block("load", "velocity").unpack(bytes.fromhex("0cfe 9cffffff")) == [-500, -100]
