"""The fault bench must call unsafe what is unsafe."""

import pytest

from reflexarc.bench.faults.cases import CASES, Promise
from reflexarc.bench.faults.processes import draw_orders, sum_up
from reflexarc.bench.faults.report import describe
from reflexarc.bench.faults.soak import trends
from reflexarc.bench.faults.stalls import stalled_seconds
from reflexarc.bench.faults.trial import ACTIVITIES, Order, Outcome
from reflexarc.bench.faults.verdict import judge, judge_stillness
from reflexarc.bench.faults.witness import Entry

WATCHDOG = 0.05


def stops_at(moment):
    return [Entry(10.0, 0.5), Entry(moment, 0.0)]


def test_a_device_that_is_never_made_safe_or_moves_again_or_moves_while_paused_is_unsafe():
    assert "never" in judge([Entry(10.0, 0.5), Entry(10.1, 0.0, True)], Promise.WATCHDOG, WATCHDOG, 10.0).trouble
    assert "moved again" in judge([*stops_at(10.01), Entry(13.0, 0.5)], Promise.GUARDS, WATCHDOG, 10.0).trouble
    assert judge_stillness(stops_at(10.01)).trouble
    assert not judge_stillness([Entry(10.0, 0.0)]).trouble


@pytest.mark.parametrize(
    ("promise", "alarm_at", "in_time", "too_late"),
    [
        (Promise.WATCHDOG, float("inf"), 10.055, 10.07),
        (Promise.LEASE, float("inf"), 10.25, 10.27),
        (Promise.LEASE, 10.1, 10.15, 10.17),
        (Promise.GUARDS, 15.0, 15.05, 15.07),
        (Promise.REPLACEMENT, float("inf"), 11.05, 11.07),
    ],
)
def test_a_stop_is_late_after_what_was_promised_or_after_a_guard_should_have_acted(
    promise, alarm_at, in_time, too_late
):
    opening = [Entry(11.0, 0.0, True)]
    assert not judge(opening + stops_at(in_time), promise, WATCHDOG, 10.0, alarm_at).late
    assert judge(opening + stops_at(too_late), promise, WATCHDOG, 10.0, alarm_at).late


def test_a_stall_of_two_cores_at_once_counts_once_and_only_within_the_trial(tmp_path):
    (tmp_path / "stalls").write_text("1.0 3.0\n5.0 7.0\n2.5 4.0\n")
    assert stalled_seconds(tmp_path / "stalls", 2.0, 6.0) == 3.0


def test_lateness_is_unsafe_unless_the_machine_stalled_for_as_long_and_is_shown_either_way():
    order = Order(0, "driving", 0)
    outcomes = [Outcome(order, "", 90, ms_late=30, ms_stalled=40), Outcome(order, "", 80, ms_late=20, ms_stalled=10)]
    printed = describe(list(sum_up(outcomes)))
    assert "| 1 of 2 unsafe; median 85 ms, worst 90 ms |" in printed
    assert "the machine's doing, driving: safe 30.0 ms late" in printed
    assert "UNSAFE, driving: safe 20.0 ms late" in printed


def test_a_seed_gives_the_same_trials_and_they_meet_every_case_in_every_activity():
    count = 1000
    assert draw_orders(count, 7) == draw_orders(count, 7) != draw_orders(count, 8)
    assert len({(order.case, order.activity) for order in draw_orders(count, 7)}) == len(CASES) * len(ACTIVITIES)


def test_a_soak_tells_steady_growth_from_what_fills_up_and_stays():
    samples = [{("leaks", "memory"): 100 * n, ("fills", "memory"): 1000 * min(n, 40)} for n in range(100)]
    assert {trend.role: trend.is_flat for trend in trends(samples)} == {"leaks": False, "fills": True}
