"""What robot programmers write compiles, and gives what the interpreter gives."""

import ast
import os
import textwrap

import pytest

SETTINGS = """\
import dataclasses, enum, functools, typing
from math import sin, pi
from numpy.linalg import norm
LIMIT, KEY, NAMES = 0.25, "x", ("x", "y", "z")
GAINS = {"idle": 0, "walk": 0.5, "run": 2.0}
TARGET = np.array([0.5, -1.0, 2.0])
ROUTE = [[0, 0], [1.5, 2], [3, -1], [4, 4]]
TABLE = [i / 4 for i in range(100)]
class Gait(enum.Enum):
    WALK = 1
    RUN = 2
class Point(typing.NamedTuple):
    x: float
    y: float
@dataclasses.dataclass(frozen=True)
class Config:
    gain: float = 2.0
    home: Point = Point(1.0, 2)
    gait: Gait = Gait.RUN
    @property
    def half(self):
        return self.gain / 2
CONFIG = Config()
def clamp(value, low=-1, *, high=1):
    return max(low, min(high, value))
def distance(view, key="x"):
    if view[key] < 0:
        return None
    return abs(view[key] - LIMIT)
"""
NAMES = ("x", "y", "z", "n", "k", "on", "hit", "p", "v", "q", "ticks", "feet", "rot", "scan", "mode")

EXPRESSIONS = """\
x + y * 2 - z / 4, n // 2, n % 3, -n // 2, x // 0.75, x % -1.5, n ** 2, x ** 2, 2 ** abs(n), -x, +on, ~n
on + hit, on & hit, n | k, n ^ 3, n << 2, n >> 1, on * x, 7 // (abs(k) + 1), divmod(n, 3)[1]
-1 < x <= y < 3, x and y, n or x, not x, on and n, x if on else n, on is True, hit is False, n is None
abs(n), min(x, n), max(n, k, 0), sum([x, n]), len(q), round(x), round(x / pi, 2), int(x), float(n), bool(k)
math.sin(x), sin(pi * y), math.atan2(y, x), math.hypot(x, y, z), math.sqrt(abs(x)), math.floor(x), math.ceil(y)
math.degrees(x), math.isnan(x), math.copysign(1, x), math.log(abs(x) + 1, 2), math.dist(p, v), math.isclose(x, y)
mode == "walk", mode != "", mode in ("walk", "run"), mode not in {"idle"}, bool(mode), n in [1, 2], x in p
view.get("x"), view.get("absent", 3), "absent" in view, view[KEY], view["x" if on else "y"], view[f"{KEY}"]
view["time"], view["dt"], view["elapsed"], view["was"]["x"], view["unchanged"]["on"], view["age"]["scan"]
view["command"]["speed"], view["command"]["force"], view["was"]["p"], view["was"]["mode"] == mode
GAINS.get(mode, -1), ROUTE[abs(n) % 4][1], TABLE[n], (x, n, on)[abs(k) % 3], sum(TABLE), sum(GAINS.values())
CONFIG.gain, CONFIG.half, CONFIG.home.y, CONFIG.gait is Gait.RUN, CONFIG.gait.value, CONFIG.gait == Gait.WALK
clamp(x), clamp(y, high=2.5), clamp(n, 0), distance(view) or 0, (lambda a, b=2: a * b)(x), distance(view, "y") is None
p + v, 2 * p - TARGET, p / (v * v + 1), p ** 2, -p, abs(p), p > 0, ticks * 2, ticks // 2, ticks / 2, ~feet
rot + p, rot.T, rot[0], rot[:, 1], rot[1, 2], p[:, None] * v, (p > 0) & feet, feet + feet, p + [1, 2, 3]
q[-1], q[n], q[1:4], q[::-2], q[n:k].sum(), q[abs(n):].size, q[[0, 2]], q[ticks], q[k::-1].sum(), rot[n % 3]
scan.min(), np.max(scan), scan.mean(), q.sum(), q.std(), np.argmin(scan), q.argmax(), ticks.sum(), p.prod()
feet.any(), np.all(p), np.count_nonzero(q), rot.sum(axis=0), rot.max(1), np.median(q), np.nanmin(q), np.sort(q)
scan[scan > 0].min(), len(scan[scan > 3]), scan[(scan > 1) & (scan < 3)].mean(), (q[q > 0] * 2).sum()
np.clip(p, -1, 1), p.clip(max=0), np.clip(x, -1, 1), np.where(p > 0, p, 0), np.sign(p), np.minimum(p, v)
np.sin(p), np.arctan2(p, v), np.sqrt(np.abs(p)), np.floor(p), np.round(p, 1), np.square(ticks), np.deg2rad(x)
np.linalg.norm(p), norm(rot, axis=1), p @ v, rot @ p, p @ rot, rot @ rot.T, np.dot(p, ticks), np.cross(p, v)
np.array([x, n]), np.array([n, on]), np.array([[x, 0], [1, y]]), np.zeros(2), np.ones((2, 2), int), np.eye(2)
np.concatenate([p, [x], v]), np.hstack([x, p]), np.full(2, n), np.zeros_like(ticks), np.diag(p), np.outer(p, v)
np.interp(x, [-2, 0, 3], [1, 0, 5]), np.interp(p, (0, 1), (2, 4)), np.linspace(0, x, 5), np.arange(1, 7, 2)
np.float64(n), np.array(p, np.int64), p.astype(np.bool_), np.mod(p, 2), np.asin(p / 4), np.around(p)
np.diff(q), np.roll(q, 2), np.allclose(p, v, atol=3), np.nan_to_num(p), p.astype(int), rot.reshape(-1), q.shape
any(r < -3.9 for r in scan), all(abs(a) < 3 for a in q), sum(1 for r in scan if r > 0), min(view[s] for s in NAMES)
max(abs(a - b) for a, b in zip(p, TARGET)), sum(i * a for i, a in enumerate(q, 1)), min(scan), max(q[q > 9], default=0)
[clamp(a) * 1.0 for a in q], len([r for r in scan if r > 0]), min([r for r in scan if r > 0]), list(reversed(p))
min(range(7), key=lambda i: q[i]), min(ROUTE, key=lambda w: abs(w[0] - x))[1], sum(a * b for a in p for b in v)
[x] * 2 + [y], (*p, z), (n, k) == (1, 2), p.tolist(), sum(range(n, 9, 2)), dict(a=x)["a"], (w := x + 1) * w
"""

STATEMENTS = {
    "elementwise steps that need each other's whole results": """
        a = p * x
        b = a + a[::-1]
        c = (b - 1) * b[0]
        d = (c + 1) * (c + 1)[:1] - (c * 2).sum()
        e = np.interp(d * 0.01, TARGET * TARGET[::-1] * 0 + np.arange(3), d * 2)
        a += 1
        return {"force": a * 2 + e, "log": {"b": b, "c": c, "d": d}}
    """,
    "early returns with different keys": """
        if x > 2:
            return None
        if x > 1:
            return {}
        if on:
            return {"speed": n}
        return {"turn": y, "force": (x, 0, True)}
    """,
    "a command built in a variable": """
        command = {"speed": 0}
        if on:
            command["turn"] = y
        if hit:
            command.update(force=-p)
        command["speed"] += x
        return command
    """,
    "a variable that goes from int to float": """
        total = 0
        for r in scan:
            if r < 0:
                continue
            if total > 40:
                break
            total += r
        else:
            total = -1
        return {"log": [total]}
    """,
    "a search that may find nothing": """
        best = None
        for i, r in enumerate(q):
            if r > 2 and (best is None or r < q[best]):
                best = i
        return {"speed": 0 if best is None else best}
    """,
    "while loops": """
        angle, turns = x * 5, 0
        while angle > pi:
            angle -= 2 * pi
            turns += 1
        while True:
            if angle >= -pi:
                break
            angle += 2 * pi
        return {"speed": angle, "turn": turns}
    """,
    "a return from nested loops in a helper": """
        def first_above(limit):
            for i in range(3):
                for j in range(3):
                    if rot[i, j] > limit:
                        return i, j
            return -1, -1
        row, column = first_above(2)
        return {"speed": row, "turn": column}
    """,
    "a list that grows in a short loop": """
        torques = []
        for i in range(len(q)):
            torques.append(clamp(2 * q[i]))
        torques[n] = 0
        return {"tau": torques}
    """,
    "arrays changed in place through views": """
        tau = np.zeros(7)
        head = tau[:3]
        head += p
        tau[1:] = tau[:-1]
        tau[tau < 0] = -1
        tau[k] *= 2
        other = tau if on else np.ones(7)
        other[0] = 9
        return {"tau": tau, "force": head}
    """,
    "arrays that swap in a loop": """
        a, b = p, v
        for _ in range(n + 3):
            a, b = b, a + b
        return {"force": a - b}
    """,
    "a list whose length varies": """
        seen = []
        if on:
            seen.append(x)
        if hit:
            seen.append(y)
        return {"speed": sum(seen), "turn": len(seen)}
    """,
    "unpacking": """
        a, (b, c), [d, e, f] = x, (y, z), p
        a, b = b, a
        assert a < 100, "too far"
        return {"force": [a + d, b + e, c + f], **{"speed": a}}
    """,
    "a branch that a setting turns off": """
        if LIMIT > 1:
            print("never")
        return {name: view[key] for name, key in zip(("speed", "turn"), NAMES)}
    """,
}


def controller(body):
    reads = "".join(f'    {name} = view["{name}"]\n' for name in NAMES)
    return f"{SETTINGS}def fn(view):\n{reads}{textwrap.indent(textwrap.dedent(body), '    ')}\n"


def logging(expressions):
    """A controller that logs each of a tuple's items, so that their types are compared too."""
    items = ast.parse(expressions, mode="eval").body.elts
    entries = ", ".join(f"'{number}': ({ast.unparse(item)})" for number, item in enumerate(items))
    return controller(f"return {{'log': {{{entries}}}}}")


SOURCES = {
    **{line[:50]: logging(line) for line in EXPRESSIONS.splitlines()},
    **{name: controller(body) for name, body in STATEMENTS.items()},
}


@pytest.mark.parametrize("name", SOURCES)
def test_it_runs_compiled_and_agrees_with_the_interpreter(bench, name):
    make = bench.maker(SOURCES[name])
    assert bench.compare(make, "controller") == 12
    bench.compare(make, "controller", awkwardness=0.05 * ("while" not in name and "range(n" not in SOURCES[name]))


@pytest.mark.parametrize("name", list(SOURCES)[:: int(os.environ.get("REFLEXARC_TEST_STRIDE", "4"))])
def test_native_code_agrees_with_the_interpreter(native_bench, name):
    assert native_bench.compare(native_bench.maker(SOURCES[name]), "controller") == 12
