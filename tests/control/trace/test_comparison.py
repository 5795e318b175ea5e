from reflexarc.control.trace.comparison import read_cycles
from reflexarc.reflex_engine.tape import MARK, Marks, marks_in


def test_a_call_between_two_cycles_is_replayed_in_the_first():
    withheld, own_call, finished = (Marks.CYCLE, 12, 0), (Marks.CALLED, 8, 12), (Marks.CYCLE, 12, 1)
    late_call, following = (Marks.CALLED, 3, 12), [(Marks.CALLED, 8, 13), (Marks.CYCLE, 13, 1)]
    marks = [withheld, own_call, finished, late_call, *following]
    tape = bytearray(b"".join(MARK.pack(kind, 0, subject, code, 0.0) for kind, subject, code in marks))
    read_cycles(tape)
    assert [mark[:3] for mark in marks_in(tape)] == [withheld, own_call, late_call, finished, *following]
