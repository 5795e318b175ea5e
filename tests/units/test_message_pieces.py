import math

from reflexarc.units import pieces

FIRST, SECOND = b"a" * 200_000, b"b" * 200_000


def joined(*given, most_bytes=math.inf):
    return list(filter(None, map(pieces.Joiner(most_bytes).add, given)))


def test_a_message_that_lacks_its_end_does_not_spoil_the_next():
    assert joined(*list(pieces.split(FIRST))[:2], *pieces.split(SECOND)) == [SECOND]


def test_the_pieces_of_two_interrupted_messages_are_not_joined():
    beginning, end = list(pieces.split(FIRST))[:2], list(pieces.split(SECOND))[1:]
    assert joined(*beginning, *end, *pieces.split(b"next")) == [b"next"]


def test_a_message_over_the_limit_is_dropped():
    assert joined(*pieces.split(FIRST), *pieces.split(b"next"), most_bytes=100_000) == [b"next"]
