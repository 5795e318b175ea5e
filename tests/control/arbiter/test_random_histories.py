"""Random histories of the pure arbiter. What they check is worked out from its effects, as the run sees them."""

import contextlib
import itertools
import math
from collections import Counter

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from reflexarc.control.arbiter import effects
from reflexarc.control.arbiter.body import Use
from reflexarc.control.arbiter.effects import Event
from reflexarc.control.arbiter.rules import Arbiter
from reflexarc.drivers.errors import UsageError
from reflexarc.reflex_engine.tree import Does, Reflex

NAMES = "abcdef"
ACTING = (Does.PROGRAM, Does.CONTROLLER)

names, picks, priorities = st.sampled_from(NAMES), st.integers(0, 11), st.integers(0, 3)
masks = st.sampled_from([1, 2, 4, 3, 7])
reflexes = st.fixed_dictionaries(
    {
        "does": st.sampled_from([Does.PROGRAM] * 4 + list(Does)),
        "priority": priorities,
        "again_seconds": st.sampled_from([0, 0, 1]),
        "answers": st.sampled_from([None] * 5 + ["KNOCK"]),
    }
)


def gives_way(parent, child):
    """A dropped node whose program has yet to end stays where it was, even if the nodes above it move."""
    is_dropped = child not in child.parent.children.values()
    is_below = child.is_under(parent) if is_dropped else parent in list(child.lineage())[1:]
    return is_below and (child.reflex.is_protected or not parent.reflex.is_protected)


def level(holder):
    """Coarser than the arbiter's own order, which also tells apart two nodes of one priority."""
    raised_to = max([holder.routine_priority, *holder.blocks])
    is_node = bool(holder.node or holder.place) and raised_to <= holder.priority
    return holder.is_protected, max(holder.priority, raised_to), is_node


class History(RuleBasedStateMachine):
    @initialize(
        has_channels=st.booleans(),
        tree=st.lists(st.tuples(reflexes, picks, st.booleans()), min_size=6, max_size=6),
        protected=st.sampled_from([0, 0, 0, 2]),
    )
    def begin(self, has_channels, tree, protected):
        self.everything = 7 if has_channels else 1
        self.arbiter = Arbiter({"base": 1, "arm": 2, "head": 4} if has_channels else {}, self.everything)
        self.body, self.tree = self.arbiter.body, self.arbiter.tree
        self.now, self.serials = 0.0, itertools.count(1)
        self.model = self.body.add("model", is_model=True)
        self.units, self.truth, self.probes = [self.model], {}, set()
        self.uses = {}  # the channels that each has been granted
        self.taken = Counter()  # the channels that each unit has taken over
        self.arms, self.responding, self.reports = {}, {}, {}
        self.outdated, self.has_told, self.admitted = set(), set(), set()
        self.known = set()  # they have told the model since they came to hold; `has_told` is of the present turn
        self.held_back_by, self.open_events, self.told_events = set(), set(), Counter()
        for number, (name, (reflex, parent, holds)) in enumerate(zip(NAMES, tree, strict=True)):
            self.truth[name] = holds
            self.plant(name, reflex, NAMES[parent] if parent < number else None, self.model, number < protected)
        self.judge()

    # What the run would do.

    def plant(self, name, reflex, under, by, is_protected=False):
        if reflex["answers"] and reflex["does"] is Does.CONTROLLER:
            reflex = reflex | {"does": Does.PROGRAM}
        stops = self.everything if reflex["does"] is Does.STOP else 0
        with contextlib.suppress(UsageError):
            reflex = Reflex(name, under=under, tells=f"TOLD_{name}", stops=stops, is_protected=is_protected, **reflex)
            self.forget(self.arbiter.set_reflex(reflex, by))

    def forget(self, node):
        self.has_told.discard(node)
        self.known.discard(node)
        self.admitted.discard(node)
        self.arms.pop(node, None)
        if node in self.responding:
            self.outdated.add(self.responding[node])

    def judge(self):
        self.settle()
        for node in self.tree.root.branch()[1:]:
            if node.reflex.answers:
                continue
            holds = node.parent.holds and (self.truth[node.name] or node.is_broken)
            if holds != node.holds:
                self.has_told.discard(node)
                self.known.discard(node)
                self.arbiter.note_edge(node, holds)
            if node in self.probes and node.parent.holds:
                self.probes.remove(node)
                self.arbiter.note_judged(node)
        self.settle()

    def settle(self):
        for _ in range(50):
            pending = self.arbiter.settle(self.now)
            concluded = self.take_concluded()
            for effect in pending:
                self.carry_out(effect)
            for node in concluded:
                self.check_failure_is_passed_on_or_told(node)
            for use, channels in self.uses.items():
                if level(use.holder) > (False, 0, False):
                    self.taken[use.holder] |= channels
            if not pending:
                return
        raise AssertionError("it never settles")

    def take_concluded(self):
        """Returns the nodes that are not done."""
        failed = []
        for node, holder in list(self.responding.items()):
            report = self.reports.get(holder)
            if report is None or node.last is not report:
                continue
            del self.responding[node]
            if holder in self.outdated or node.reflex.answers:
                continue
            assert report["done"] == (not node.holds)
            if report["done"] and report["ended"] != "error":
                self.admitted.discard(node)
            elif report["ended"] != "PREEMPTED":
                failed.append(node)
        return failed

    def carry_out(self, effect):
        match effect:
            case effects.Start(node, holder):
                assert node not in self.responding
                assert not self.arbiter.is_halted
                if not node.reflex.answers:
                    self.check_has_turn(node)
                self.responding[node] = holder
                self.units.append(holder)
                self.arms.pop(node, None)
                self.has_told -= {teller for teller in self.has_told if node.place > teller.place}
            case effects.Cancel(holder):
                self.let_go(holder)
            case effects.Probe(node):
                self.probes.add(node)
            case effects.Removed(node):
                self.forget(node)
            case effects.Arm(node):
                self.arms[node] = effect.may_take
            case effects.Grant(use) if use in self.uses:
                self.uses[use] = use.channels
            case effects.Suspend(use) if use in self.uses:
                self.uses[use] = 0
            case effects.Cut(use):
                self.uses.pop(use, None)
            case effects.Tell(event):
                self.hear(event)
            case effects.Settled(ticket, is_answered):
                self.open_events.remove(ticket)
                assert self.told_events[ticket] == (0 if is_answered else 1)

    def hear(self, event):
        node = self.tree.nodes.get(event.detail.get("reflex"))
        if event.name == "KNOCK":
            self.told_events[event.detail["ticket"]] += 1
        elif event.name == "REFLEX_FAILED":
            assert node not in self.admitted, "a failure was told twice"
            self.admitted.add(node)
        elif event.name == "HELD_BACK":
            assert event.detail["by"] not in self.held_back_by, "a block was told of twice"
            self.held_back_by.add(event.detail["by"])
        elif event.name.startswith("TOLD_") and "ticket" not in event.detail:
            assert node not in self.has_told, "a node told the model twice in one turn"
            self.check_has_turn(node)
            self.has_told.add(node)
            self.known.add(node)

    def check_has_turn(self, node):
        assert all(other.holds for other in node.lineage())
        for other in self.responding:
            assert not gives_way(node, other), "a parent began while its child was responding"
            is_sibling = other in self.tree and other.parent is node.parent
            assert not (is_sibling and other.place > node.place), "a later sibling went first"

    def check_failure_is_passed_on_or_told(self, node):
        others = {*self.responding, *self.known} - {node}
        is_passed_on = any(node.parent is other or other.is_under(node.parent) for other in others)
        assert is_passed_on or node in self.admitted or node not in self.tree

    def let_go(self, holder):
        for use in list(holder.uses):
            self.finish(use)

    def finish(self, use):
        use.end()
        use.holder.has_commanded |= bool(self.uses.pop(use))

    def end(self, holder, ended, returned=None):
        self.let_go(holder)
        self.units.remove(holder)
        self.taken.pop(holder, None)
        self.reports[holder] = {"ended": ended, "returned": returned, "done": None}
        self.arbiter.end_unit(holder, self.reports[holder])

    def unit(self, pick):
        return self.units[-1 - pick % len(self.units)]

    def lower(self, holder):
        self.settle()
        if not holder.is_raised:
            self.held_back_by.discard(holder.name)
        if level(holder) == (False, 0, False):
            self.taken.pop(holder, None)

    # What can happen.

    @rule(name=names, reflex=reflexes, under=st.none() | names, by=picks, is_judged=st.booleans())
    def set_or_replace(self, name, reflex, under, by, is_judged):
        self.plant(name, reflex, under, self.unit(by), self.unit(by).is_protected)
        self.judge() if is_judged else self.settle()

    @rule(name=names, by=picks, is_fault=st.booleans())
    def drop_or_fault(self, name, by, is_fault):
        with contextlib.suppress(UsageError):
            if is_fault and not self.tree.find(name).reflex.answers:
                self.arbiter.fault(self.tree.find(name), Event("REACTIVE_FAULT"))
            else:
                self.arbiter.drop_reflexes([name], self.unit(by))
        self.judge()

    @rule(flipped=st.sets(names, max_size=3), seconds=st.sampled_from([0, 0.1, 2]))
    def pass_time(self, flipped, seconds):
        self.now += seconds
        self.truth |= {name: not self.truth[name] for name in flipped}
        self.judge()

    @rule(starter=picks, priority=st.none() | priorities)
    def spawn(self, starter, priority):
        standing = self.unit(starter).own_standing._asdict() if priority is None else {"priority": priority}
        self.units.append(self.body.add(f"unit {next(self.serials)}", **standing))

    @rule(
        pick=picks,
        ended=st.sampled_from(["returned", "returned", "error", "cancelled", "PREEMPTED"]),
        returned=st.booleans(),
        has_worked=st.booleans(),
    )
    def end_unit(self, pick, ended, returned, has_worked):
        if (holder := self.unit(pick)) is not self.model:
            if holder.node and has_worked:
                self.truth[holder.name] = False
            self.end(holder, ended, returned)
            self.held_back_by.discard(holder.name)
        self.judge()

    @rule(picked=st.lists(picks, min_size=1, max_size=2), wants=masks, is_hold=st.booleans(), resumes=st.booleans())
    def execute(self, picked, wants, is_hold, resumes):
        for pick in () if self.arbiter.is_halted else picked:
            use = Use(next(self.serials), self.unit(pick), wants if self.body.channels else 1, is_hold, resumes)
            self.uses[use] = 0
            use.begin()
            self.settle()

    @rule(pick=picks, more=st.none() | masks)
    def finish_or_want_more(self, pick, more):
        for use in list(self.uses)[pick % 3 :][:1]:
            if more:
                use.wants |= more & self.everything
            else:
                self.finish(use)
        self.settle()

    @rule(pick=picks, channels=masks, is_release=st.booleans())
    def claim_or_release(self, pick, channels, is_release):
        holder, channels = self.unit(pick), channels if self.body.channels else 0
        before = holder.claims
        if is_release:
            self.body.release(holder, channels)
            self.taken[holder] &= ~channels
        else:
            conflict = self.arbiter.claim(holder, channels)
            assert holder.claims == (before if conflict else before | channels)
        self.settle()

    @rule(pick=picks, priority=st.none() | priorities, is_routine=st.booleans())
    def change_priority(self, pick, priority, is_routine):
        holder = self.unit(pick)
        if is_routine:
            holder.routine_priority = priority or 0
        elif priority is None:
            self.body.leave_block(holder)
        else:
            self.body.enter_block(holder, priority)
        self.lower(holder)

    @rule(origin=picks)
    def raise_event(self, origin):
        ticket = next(self.serials)
        self.open_events.add(ticket)
        self.arbiter.raise_event(Event("KNOCK", {"ticket": ticket}), self.unit(origin), ticket)
        self.settle()

    @rule(order=st.sampled_from(["go on", "go on", "pause", "halt"]))
    def operate(self, order):
        self.body.is_model_paused, self.arbiter.is_halted = order == "pause", order == "halt"
        if order == "halt":
            self.arbiter.cut_all(Event("STOPPED"))
        self.settle()

    # What must always hold.

    def is_yielding(self, holder):
        return bool(holder.node) and any(gives_way(holder.node, other) for other in self.responding)

    def held_by(self, holder):
        return 0 if self.is_yielding(holder) else holder.claims | self.taken[holder]

    @invariant()
    def a_channel_has_one_owner(self):
        for (one, its), (other, others) in itertools.combinations(self.uses.items(), 2):
            assert not its & others or (one.holder is other.holder and (one.is_hold or other.is_hold))

    @invariant()
    def no_lower_unit_moves_while_a_higher_holds(self):
        for holder in self.units:
            for use, channels in self.uses.items():
                assert not (level(holder) > level(use.holder) and channels & self.held_by(holder))
            for node, may_take in self.arms.items():
                is_higher = level(holder) > (node.reflex.is_protected, node.reflex.priority, True)
                would_yield = holder.node and gives_way(holder.node, node) and not holder.is_raised
                assert not (is_higher and may_take & self.held_by(holder)) or would_yield

    @invariant()
    def a_parent_never_acts_while_a_child_responds(self):
        assert not any(channels and self.is_yielding(use.holder) for use, channels in self.uses.items())
        for node, may_take in self.arms.items():
            assert not (may_take and any(gives_way(node, other) for other in self.responding))

    @invariant()
    def an_execution_waits_only_for_a_reason(self):
        for use, channels in self.uses.items():
            holder = use.holder
            is_paused = self.body.is_model_paused and not (holder.node or holder.is_protected)
            rivals = [other for other in self.units if level(other) >= level(holder)]
            is_wanted = any(other.wants & use.wants for rival in rivals for other in rival.uses if other is not use)
            is_held = any((rival.claims | rival.kept) & use.wants for rival in rivals if rival is not holder)
            assert channels == use.wants or is_paused or is_wanted or is_held or self.is_yielding(holder)

    @invariant()
    def nothing_stays_held_by_an_ended_unit(self):
        living = {holder.id for holder in self.units}
        assert {holder.id for holder in self.body.contenders()} <= living
        assert {owner["entry"] for owner in self.body.owners().values() if owner} <= living
        assert {use.holder.id for use in self.uses} <= living

    @invariant()
    def every_situation_is_answered_or_told(self):
        if self.arbiter.is_halted or any(node in self.tree and node.parent.holds for node in self.probes):
            return
        for node in self.tree.nodes.values():
            holds = all(other.holds for other in node.lineage())
            if holds and node.reflex.takes_turns and node not in {*self.responding, *self.known}:
                is_waiting = any(other.is_under(node.parent) or other is node.parent for other in self.responding)
                is_resting = self.now < self.arbiter.wake_at < math.inf
                assert is_waiting or (node.reflex.does in ACTING and (is_resting or self.held_back_by)), node

    def teardown(self):
        """Once every unit has ended, each event has been settled, and the whole body is free."""
        if not hasattr(self, "arbiter"):
            return
        self.truth = dict.fromkeys(NAMES, False)
        self.operate("go on")
        for _ in range(len(self.open_events) * len(NAMES) + 2):
            for holder in list(self.units):
                self.end(holder, "returned")
            self.held_back_by.clear()
            self.pass_time((), 2)
        assert not self.open_events
        assert not self.body.contenders()


TestHistory = History.TestCase
TestHistory.settings = settings(
    max_examples=400,
    stateful_step_count=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def test_others_nodes_go_when_the_operator_makes_the_node_above_them_a_stop_node():
    arbiter = Arbiter({}, 1)
    model, operator = arbiter.body.add("model"), arbiter.body.add("guards", is_protected=True)
    arbiter.set_reflex(Reflex("limit"), model)
    arbiter.set_reflex(Reflex("spared", Does.PROGRAM, under="limit"), model)
    arbiter.set_reflex(Reflex("limit", Does.STOP, stops=1, is_protected=True), operator)
    assert list(arbiter.tree.nodes) == ["limit"]
