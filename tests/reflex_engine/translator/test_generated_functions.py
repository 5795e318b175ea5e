"""Seeded random functions give the same results compiled as interpreted.

`REFLEXARC_GENERATED=20` runs twenty times as many.
"""

import os
import random
import re
import textwrap

import pytest

from reflexarc.reflex_engine.translator.translate import Untranslatable

SCALE = int(os.environ.get("REFLEXARC_GENERATED", "1"))

# In a production, S is a number, I a whole number, B a test, A an array of three, and R an array of any length.
GRAMMAR = {
    "S": """
        (S + S); (S - S); (S * clamp(S)); (S / 4); (S / S); (S // S); (S % S); ((S % 7) ** 2); (-S); abs(S)
        I; B; float(S)
        min(S, S); max(S, S, S); (S if B else S); (S or S); (S and S); clamp(S); round(S); math.floor(S)
        math.copysign(S, I); math.fmod(S, 3); A[I % 3]; A[0]; R.sum(); A.min(); np.max(R); (A @ A); sum(R); max(A)
        np.clip(S, -1, 2); np.sign(S * 1); np.maximum(S, S); (S, S, S)[I % 3]; sum(e * S for e in A if e > S)
        min([e + I for e in R], default=S); np.median(A); len(R); (view["facts"].get("gain") or S)
    """,
    "I": """
        (I + I); (I * (I % 1000)); (I // I); (I % 3); (I % -4); (-I); (I & I); (I | 2); (I >> 1); (I << 2); (~I); abs(I)
        int(S); min(I, I); (I if B else I); (B + 1); ((I % 99) ** 2); np.argmax(A); np.count_nonzero(R)
    """,
    "B": """
        (S < S); (S >= S); (S == S); (I != I); (S < S <= S); (not S); (B and B); (B or B); (B & B); (B ^ B)
        (clamp(S) is True); (I in (0, 1, I)); (A > S).any(); np.all(R < S); any(e > S for e in R); math.isnan(S)
        bool(S); (view["mode"] == "walk"); (view["sensed"]["gap"] is None)
    """,
    "A": """
        (A + A); (A - S); (S * A); (A * A); (A / 2); (A // 2); (A % 3); (-(A * 1)); np.abs(A); (A ** 2); A[::-1]
        np.array([S, S, S]); np.where(A > S, A, S); np.clip(A, S, 3); np.minimum(A, A); (A if B else A)
        (view["rot"] @ A); view["rot"][I % 3]; view["rot"].T[1]; np.cross(A * 1, A * 1); np.roll(A, 1); A.copy()
        np.array([e * S for e in A]); (A * (A > S)); np.sort(A); A.astype(float); np.full(3, S)
    """,
    "R": """A; A[A > S]; view["q"][I:I]; np.concatenate([A, R]); (R * S); R[1:]; view["q"][I::-2]; np.diff(R * 1)""",
}
LEAVES = {
    "S": 'a; b; c; view["x"]; view["y"]; view["was"]["z"]; 0; 1; -2; 0.5; 0.0; 2.5; True; GAIN; view["dt"]',
    "I": 'i; j; view["n"]; view["k"]; 1; 2; -3; view["ticks"][1]',
    "B": 'view["on"]; view["hit"]; view["feet"][0]; (a > b)',
    "A": 'u; w; view["p"]; view["v"]; view["ticks"]; TARGET',
    "R": 'u; view["q"]',
}
SIMPLE_STATEMENTS = """
    a = S; b = S; c = S; a += S; b -= S; c *= 0.5; a, b = b, S; i = I; j = I; j += 1; u = A * 1.0; w = A + 0.5
    u = A - 0.5; w += A; u[I % 3] = S; u, w = w, u; w = u if B else w; u[u > S] = S; u[1:] = u[:-1]; row[I % 3] = S
    row = [S, row[0], S]; table["key"] = S; a = table.get("key", S); last = S; last = None
    b = S if last is None else last; phase = "up"; phase = "down" if B else phase; c = S if phase == "up" else S
"""
VARIABLES = "a, b, c, i, j, u, w, row, table, last, phase"
FIRST_VALUES = '0, 1.5, True, 0, 2, np.zeros(3), np.ones(3), [0, 0.5, 1], {"key": 0}, None, "down"'
RESULT = '{"log": {"a": a, "b": b, "c": c, "i": i, "j": j, "u": u, "w": w, "row": row[0], "up": phase == "up"}}'
PREAMBLE = """\
GAIN, TARGET = 3, np.array([0.5, -1.0, 2.0])
def clamp(value, limit=2):
    if value > limit:
        return limit
    return max(value, -limit)
"""


def choices(text):
    return [choice.strip() for line in text.splitlines() for choice in line.split(";") if choice.strip()]


class Writer:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def expand(self, template, depth):
        def replace(match):
            is_leaf = depth <= 0 or self.rng.random() < 0.25
            return self.expand(self.rng.choice(choices((LEAVES if is_leaf else GRAMMAR)[match[0]])), depth - 1)

        return re.sub(r"\b[SIBAR]\b", replace, template)

    def block(self, depth, in_loop=False):
        return "\n".join(self.statement(depth, in_loop) for _ in range(self.rng.randint(1, 3)))

    def statement(self, depth, in_loop):
        roll = self.rng.random()
        if depth <= 0 or roll < 0.5:
            return self.expand(self.rng.choice(choices(SIMPLE_STATEMENTS)), 1)
        if roll < 0.62:
            leave = self.rng.choice(["break", "continue"] * 2 * in_loop + [f"return {RESULT}"])
            return self.expand(f"if B:\n    {leave}", 1)
        head = self.rng.choice(["if B:"] * 4 + ["for i in range(3):", "for j in range(I % 4):", "for c in A:", "while"])
        if head == "while":
            head = f"turns{depth} = 0\nwhile (turns{depth} := turns{depth} + 1) < 4 and B:"
        body = textwrap.indent(self.block(depth - 1, in_loop or not head.startswith("if")), "    ")
        orelse = textwrap.indent(self.block(depth - 1, in_loop), "    ")
        return f"{self.expand(head, 1)}\n{body}" + (f"\nelse:\n{orelse}" if self.rng.random() < 0.4 else "")

    def function(self, family):
        if family == "expressions":
            body = "\n".join(self.expand(line, 3) for line in ("a = S", "j = I", "c = B", "u = A"))
        else:
            body = f"{self.block(2)}\n{self.block(2)}"
        start = f"{VARIABLES} = {FIRST_VALUES}"
        outside, inside = (start, f"global {VARIABLES}") if family == "memory" else ("", start)
        return f"{PREAMBLE}{outside}\ndef fn(view):\n" + textwrap.indent(f"{inside}\n{body}\nreturn {RESULT}\n", "    ")


def run_generated(bench, family, seeds):
    """Compare the functions of these seeds, and give the share of them that were translated."""
    bench.set_fact("gain", 1.5)
    bench.set_sense("gap", None)

    def sense(rng):
        bench.set_sense("gap", rng.choice([None, 0.5]))

    translated = 0
    for seed in seeds:
        source = Writer(f"{family} {seed}").function(family)
        try:
            bench.compare(bench.maker(source), "controller", steps=8, seed=seed, between=sense)
            if family != "memory":
                bench.compare(bench.maker(source), "controller", steps=3, awkwardness=0.15, seed=seed, between=sense)
        except Untranslatable as refusal:
            assert "could not follow" not in refusal.reason, source
        except AssertionError as difference:
            raise AssertionError(f"seed {seed}: {difference}\n{source}") from None
        else:
            translated += 1
    return translated / len(seeds)


@pytest.mark.parametrize("family", ["expressions", "statements", "memory"])
@pytest.mark.parametrize(("bench_name", "count"), [("bench", 100), ("native_bench", 6)])
def test_generated_functions_run_compiled_and_agree_with_the_interpreter(request, bench_name, count, family):
    bench = request.getfixturevalue(bench_name)
    assert run_generated(bench, family, range(count * SCALE)) >= 0.6
    assert bench.outcomes["TRUE"] > 3 * bench.outcomes["ASK_PYTHON"]
