"""The Arduino library against the protocol's referee. REFLEXARC_FUZZ_INPUTS=1000000 makes this the long form."""

import os
import re
import subprocess
from random import Random

import numpy as np
import pytest

from reflexarc.bench.faults.mutations import spoil_bytes
from reflexarc.bench.faults.referee import Referee
from reflexarc.drivers.frames import Kind, frame, read_profile
from reflexarc.drivers.ports.serial_line import Deframer, encode

START_MS, LONGEST_FRAME, BATCH = -1000, 112, 10_000


def changes(writes):
    """Of the last write at each byte, those that change an input, as a float holds it."""
    found = []
    for at, inputs in dict(writes).items():
        values = [0.0 if abs(value) < np.finfo(np.float32).tiny else float(np.float32(value)) for value in inputs]
        if not found or found[-1][1] != values:
            found.append((at, values))
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("REFLEXARC_FUZZ_INPUTS", BATCH)) // BATCH))
def test_among_noise_and_nonsense_it_writes_just_what_the_protocol_says(hosted_program, seed):
    greeting = subprocess.run(hosted_program, input=encode(frame(Kind.HELLO, 1)), capture_output=True, check=True)
    referee, deframer = Referee(read_profile(*Deframer().feed(greeting.stdout))), Deframer()
    dice, stream, expected = Random(seed), bytearray(), [(0, referee.inputs)]
    for _ in range(BATCH):
        data = encode(referee.next_input(dice, START_MS + len(stream)))
        for piece in re.findall(rb"[^\0]*\0|[^\0]+", spoil_bytes(dice, data) if dice.random() < 0.1 else data):
            stream += piece
            for found in deframer.feed(piece):
                if len(found) <= LONGEST_FRAME:
                    referee.hear(found, START_MS + len(stream) - 1)
                    expected.append((len(stream), referee.inputs))
    done = subprocess.run([hosted_program, "list"], input=stream, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert done.returncode == 0, done.stderr[-2000:]
    written = [(int(at), map(float, inputs)) for at, *inputs in map(bytes.split, done.stderr.splitlines())]
    assert changes(written) == changes(expected)
    assert referee.commands_obeyed > BATCH / 10
