"""`reflexarc bench --peers`: that the comparison is fair, and is reported as it came out."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from waiting import COMMAND

from reflexarc.bench import python_peers, workloads
from reflexarc.bench.devices import FOLLOWING, Stopwatch, changing_arrays, changing_state
from reflexarc.bench.figures import Figure, alone, compared, pooled
from reflexarc.bench.suite import run_suite
from reflexarc.bench.suite_report import Results, plot_results
from reflexarc.drivers.extras import install_line


def bench(*arguments, **options):
    return subprocess.run([COMMAND, "bench", *arguments], capture_output=True, text=True, **options)


@pytest.mark.parametrize("peer", [python_peers.lambda_loop, python_peers.wpilib_scheduler, python_peers.behaviour_tree])
def test_a_peer_judges_every_condition_once_a_tick_on_the_new_state(peer):
    seen, view = [], changing_state(0)
    tick = peer([lambda view, number=number: seen.append((number, view["d"])) for number in range(3)], view)
    seen.clear()
    python_peers.time_ticks(tick, view, changing_state, seconds=0)
    assert seen == [(number, changing_state(cycle)["d"]) for cycle in range(2) for number in range(3)]


def test_no_condition_ever_holds_so_a_selector_visits_all_and_no_guard_stops():
    corners = [shape(a, b) for shape in workloads.SHAPES for a in (0.3, 0.7) for b in (0.3, 0.7)]
    states = [changing_state(cycle) for cycle in range(3000)]
    assert not any(holds(state) for holds in corners + workloads.conditions(100) for state in states)
    assert len({holds.__code__ for holds in workloads.conditions(100)}) == len(workloads.SHAPES)
    for scanned in map(changing_arrays, range(126)):
        assert not (workloads.nearest_beam(scanned) or workloads.corridor_is_blocked(scanned))


def test_a_late_command_is_timed_from_the_state_that_it_answers(monkeypatch):
    clock = iter(range(1_000_000, 10**9, 1_000_000))
    monkeypatch.setattr("reflexarc.bench.devices.time.monotonic_ns", lambda: next(clock))
    device = Stopwatch()
    device._worker = type("Worker", (), {"_read_due": 0.0})
    first, _, _ = device.read(), device.read(), device.read()
    for speed in (FOLLOWING * first["d"], 0.0):
        device.write({"speed": speed, "tau": 0.0})
    assert device._latencies == [3_000_000]


def test_contenders_take_turns():
    turns = []
    times = pooled({name: lambda name=name: [turns.append(name) or len(turns)] for name in "ab"}, rounds=2)
    assert times == {"a": [1, 3], "b": [2, 4]}


def test_a_miss_is_shown_as_one_in_the_table_and_the_plot(tmp_path, capsys):
    figures = [
        compared("quick", [1, 2, 3], "peer", [30, 40, 50], target=10),
        compared("slow", [3], "wire", [2], target=1 / 1.25),
        alone("rate", [10, 30, 40], "steps/s", target=35, better="higher"),
        Figure("no target", 1, "ms"),
    ]
    assert [figure.is_met for figure in figures] == [True, False, False, None]
    results = Results({"part": figures})
    results.print()
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert rows[1:4] == [
        "quick 2 µs 2.98 µs peer 40 µs 49.8 µs 20x better 10x: met",
        "slow 3 µs 3 µs wire 2 µs 2 µs 1.5x worse within 1.25x: MISSED",
        "rate 30 steps/s 10.4 steps/s 35 steps/s: MISSED",
    ]
    plot_results(results, tmp_path / "peers.svg")
    assert {"quick vs peer", "slow vs wire"} <= set(ElementTree.parse(tmp_path / "peers.svg").getroot().itertext())


def test_a_missing_peer_gets_the_line_that_installs_it_and_the_rest_is_measured(monkeypatch, capsys):
    for module in ("py_trees", "psutil"):
        monkeypatch.setitem(sys.modules, module, None)
    run_suite(["footprint", "judging"], ["footprint", "judging"], effort=0.1, as_json=True)
    results = json.loads(capsys.readouterr().out)
    assert [skipped["remedy"] for skipped in results["skipped"]] == [install_line("peers")] * 2
    peers = {figure["peer"] for figure in results["figures"] if figure["ratio"]}
    assert peers == {"a loop over lambdas", "WPILib's scheduler"}


def test_parts_are_chosen_by_name_and_their_figures_go_to_a_file(tmp_path):
    done = bench("--peers", "--quick", "--only", "links", "--json", "figures.json", cwd=tmp_path)
    results = json.loads((tmp_path / "figures.json").read_text())
    targeted = [figure for figure in results["figures"] if figure["target"]]
    assert [figure["peer"] for figure in targeted] == ["bare pyzmq", "bare pty"]
    assert all(0 < figure["ours"] <= figure["our_tail"] for figure in targeted)
    assert done.returncode == ("MISSED" in done.stdout) == (not all(figure["is_met"] for figure in targeted))
    assert f"pyzmq {results['versions']['pyzmq']}" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(["--only", "link"], "links"), (["--json", "program.py"], ".json"), (["--json", "no/such.json"], "no folder")],
)
def test_a_mistake_is_found_before_anything_is_measured(arguments, said, tmp_path):
    done = bench("--peers", *arguments, cwd=tmp_path)
    assert (done.returncode, said in done.stderr, "Measuring" in done.stderr) == (2, True, False)
