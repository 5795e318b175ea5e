"""The plan: all that the cycle knows, as flat tables in one block of memory.

The arbiter writes the fields above each table's dividing line, in batches that are applied between cycles. The
cycle writes those below it. Row 0 of the nodes is the root, and row 0 of functions and executions means none.
"""

from enum import IntEnum
from typing import Annotated

from reflexarc.drivers import frames
from reflexarc.drivers.profile import MAX_INPUTS
from reflexarc.drivers.slots import MAX_SENSES
from reflexarc.reflex_engine.exchange import MAX_QUESTIONS
from reflexarc.reflex_engine.layout import MAX_DEVICES, MAX_STATE_SLOTS
from reflexarc.reflex_engine.records import Record
from reflexarc.reflex_engine.reports import Timing

MAX_NODES = 20_000
STRETCH = 128  # the clock is read after each so many entries of an agenda
MAX_RESPONSES = 1_000
MAX_EXECUTIONS = MAX_RESPONSES + 1_024
MAX_FUNCTIONS = MAX_NODES + 2 * MAX_EXECUTIONS
HEAP_SLOTS = 1 << 23
INBOX_WORDS = 1 << 21
OUTBOX_WORDS = 1 << 21
TAPE_WORDS = 1 << 20
LEASE_SECONDS = 0.25
HEARTBEAT_SECONDS = 0.25
TRUSTED, CONFINED, PROTECTED, LANES = range(4)  # whose a function is, and so which interpreter runs it

# The commands at an execution's `decided`: as its source writes it, its latest step's, and those of reaction delays.
LATEST, DELAYED_OUTPUT, FIRST_WAITING = 1, 2, 3
SPARE_WAITING = 2  # a ring has so many places more than its delay has cycles

# A function's `reads` has a bit for each signal (shared, past this many) and one for the facts.
SIGNAL_BITS = 61
SENSES_BIT, FACTS_BIT = 61, 62
READS_EVERYTHING = -1


class Phase(IntEnum):
    """When in a cycle a node is judged."""

    LEAD = 0  # before the controllers: what opens a stop node, or starts a controller(...) response
    GUARD = 1  # on the command about to be sent: the stop nodes
    REST = 2  # once it has been sent


PHASES = len(Phase)
AGENDAS = 2 * PHASES  # one for each phase, then one for the operator's nodes in each phase


class Source(IntEnum):
    """Where an execution's commands come from."""

    FREE = 0  # the row is not in use
    CONTROLLER = 1
    FIXED = 2
    ROUTINE = 3
    STREAM = 4
    NOTHING = 5  # it only waits for its `until`


class Function(Record):
    serial: int
    lane: int
    node: int  # the node that it is the condition of
    reads: int
    devices: int  # a bit for each device that it reads
    output: int  # a controller's
    has_memory: bool
    log_slots: int  # how many its compiled code fills
    awaits_compiling: bool
    address: int  # 0 while it is interpreted
    block: int
    is_bounded: bool  # so short that it need not be timed
    memory: int
    memory_slots: int
    # ---
    memory_is_native: bool
    ran_compiled: bool
    result: int
    is_unread: bool  # the interpreter's `result` has come, and its execution has not used it yet
    judged_version: int
    called_version: int  # in a replay
    judged_turn: int
    judged_ns: int
    is_asked: bool
    asked_probe: int
    elapsed: float
    dt: float
    cost_ns: int  # of its latest call
    overruns: int
    was_cut: bool
    has_faulted: bool


class Node(Record):
    serial: int  # 0 for a free row
    parent: int
    function: int  # 0 for a stop node that is broken
    stops: int  # the channels that it stops
    action_device: int
    action: int
    response: int  # its controller(...) execution
    is_response: bool
    is_protected: bool
    every: float
    for_seconds: float
    probe: int  # if not 0: judge it afresh, and report this number
    # ---
    holds: bool
    is_open: bool  # the nodes under it are judged
    is_true: bool  # which is not yet `holds` during `for_seconds`
    true_since: float
    judged_at: float
    unanswered_in: int  # a lap
    is_guarding: bool  # no command may be sent without its answer
    is_helpless: bool  # it, or a node above it, has faulted or reads a device that is down
    phase: int
    agenda: int
    agendas_below: int  # a bit for its own agenda and for those of the nodes under it
    entry: int
    first_child: int
    next_sibling: int


class Execution(Record):
    serial: int  # its owner number on the wire
    source: int
    controller: int
    until: int
    max_seconds: float
    max_steps: int
    must_arrive: bool  # running out of time is a failure
    node: int  # the node whose response it is part of
    ends_with_node: bool
    precedence: int  # among executions that drive one input, the highest is sent
    is_cut: bool
    is_granted: bool
    channels: int
    is_armed: bool  # it may start by itself when its node holds...
    may_take: int  # ...on these channels
    decided: int  # where its decisions lie
    rows: int  # a stream's queued commands
    row_count: int
    first_row_time: float
    row_seconds: float
    dry_limit: float
    wants: int
    # ---
    is_active: bool
    is_unsent: bool
    has_decision: bool
    has_until_answer: bool
    is_draining: bool
    is_closing: bool  # only the receipt of its last command is awaited
    has_ended: bool
    deferred_until: int
    told_wants: int
    pace: int  # a bit for the device whose cycles it steps in
    devices: int
    ticks: int
    decisions: int  # how many have been sent, or have begun their reaction delay
    decided_ns: int
    fresh_ns: int
    latest: int  # what its latest step decided, or 0
    output: int  # what it sends now, or 0
    elapsed: float
    active_at: float
    fed_until: float  # the `elapsed` at which a stream runs dry
    steps: int
    lost: int
    last_commands: Annotated[list[int], MAX_DEVICES]
    unqueued: int  # a bit for each delayed device whose ring has yet to take its first decision
    delayed_cycles: Annotated[list[int], MAX_DEVICES]  # how far each ring has turned...
    empty_at: Annotated[list[int], MAX_DEVICES]  # ...and how far it must, to be empty


class Device(Record):
    socket: int
    period_ns: int
    watchdog_ns: int
    step_seconds: float
    delay: int
    first_key: int
    key_count: int
    first_input: int
    input_count: int
    first_slot: int
    slot_count: int
    proposal: int  # where a routine's command lies in its state frames
    frame_slots: int  # the least that one of them has
    connection: int  # 0 while it is down
    # ---
    known_connection: int
    is_up: bool
    has_history: bool
    is_current: bool
    is_streaming: bool
    expected_by_ns: int  # 0 when no state is expected
    renew_at_ns: int
    arrived_ns: int
    steps: int
    time: float
    dt: float
    number: int
    stamp: int
    trips: int
    sent: int
    received: int
    lost: int
    routine_owner: int
    is_driven: bool
    action: int


class Key(Record):
    """A signal or a sense, and its history."""

    source: int
    slots: int
    now: int
    was: int
    counted: int  # its value at the last change that was more than noise
    changed_at: int
    noise: float
    bit: int


class Actuator(Record):
    """An input."""

    offset: int
    slots: int
    device: int
    channel: int
    has_constant_safe: bool
    # ---
    owner: int  # the row of the execution that drives it in the command about to be sent
    judged_owner: int  # its serial
    sent_owner: int


class Entry(Record):
    """A node on an agenda. These few words are all that judging an unchanged, compiled condition touches."""

    address: int
    block: int
    expected: int
    span: int  # how many entries lie under it
    batch: int  # how many, from this one on, can be judged in the order of `by_shape`; or 0


class Agenda(Record):
    """The operator's nodes of one phase, or the others, and those above them, each before the nodes under it."""

    length: int
    cursor: int
    lap: int  # its latest
    is_guarding: bool  # so is one of its nodes
    entries: Annotated[list[Entry], MAX_NODES]
    by_shape: Annotated[list[int], MAX_NODES]  # each batch's entries, with those of one shape together
    bucket_starts: Annotated[list[int], STRETCH]
    nodes: Annotated[list[int], MAX_NODES]


class Asked(Record):
    """The cycle's own note of a question. An interpreter can write all of its exchange, so that is not believed."""

    row: int
    serial: int
    data: int
    memory_slots: int


class Lane(Record):
    """The way to one interpreter."""

    exchange: int
    question_bell: int
    answer_bell: int
    # ---
    queued: int
    count: int
    asked_ns: int  # 0 while the interpreter is free
    phase: int
    turn: int
    version: int
    time: float
    rest_is_owed: bool
    is_cut_short: bool  # its last answers did not cover the rest of the tree
    queue: Annotated[list[int], MAX_QUESTIONS]
    asked: Annotated[list[Asked], MAX_QUESTIONS]


class StateHead(Record):
    dtype = frames.STATE_RECORD
    version: int
    kind: int
    connection: int
    number: int
    stamp: int
    received: int
    lost: int
    refused_owner: int
    refused_slot: int
    trips: int
    routine_owner: int
    refused_value: float


class CommandHead(Record):
    dtype = frames.COMMAND_RECORD
    version: int
    kind: int
    connection: int
    number: int
    stamp: int
    trips: int
    action: int


class StateFrame(Record):
    head: StateHead
    slots: Annotated[list[float], 4 * MAX_STATE_SLOTS]


class CommandFrame(Record):
    head: CommandHead
    slots: Annotated[list[float], MAX_STATE_SLOTS + MAX_INPUTS]


class Plan(Record):
    # Set by the reactive process as it starts.
    arbiter_socket: int
    recorder_socket: int  # 0 if nothing is recorded
    tape: int  # in a replay, the address of what is played in place of the devices
    tape_bytes: int
    # Set once by the arbiter: time, the budget, and places in the heap.
    origin_ns: int
    is_stepped: bool
    is_faithful: bool  # a replay of the recorded plan, and not of a new program
    is_rehearsal: bool  # every node is judged in every cycle, and nothing is driven
    budget_ns: int  # of code that runs inside the cycle
    abort_ns: int
    interpreter_budget_ns: int
    patience_ns: int  # how long a decision that could not be sent stays good
    lease_ns: int
    now: int
    state_slots: int
    read_at: int
    view_slots: int
    command: int
    output: int
    log: int
    input_slots: int
    output_slots: int
    resting: int  # the inputs' values when nobody drives them
    candidate: int
    proposal: int
    device_count: int
    delayed: int  # a bit for each device with a reaction delay
    input_count: int
    # Changed as the run goes.
    node_count: int
    execution_count: int
    has_nodes: bool
    tree_changed: bool
    facts_changed: bool
    wants_state: bool
    wants_timing: bool
    wants_costs: bool
    measured_functions: int  # how many rows have their costs measured
    replayed_edit: int  # the latest of the recorded edits that has been made again
    edit: int  # the number under which the arbiter has recorded its latest edit
    alarm: float  # in stepped time: step until then
    is_settled: bool  # in stepped time: no unit is still deciding what to do
    acknowledged: int  # how many reports the arbiter has acted on
    # ---
    is_closed: bool
    clock_ns: int
    edited_ns: int
    alive_ns: int
    began_ns: int
    sent_ns: int
    spent_ns: int  # when the budget is spent; 0 if this cycle's is gone, for the operator's functions too
    due_ns: int
    others_spent_ns: int  # those two, put aside while the operator's functions run
    others_due_ns: int
    entered_ns: int
    protected_ns: int  # how long the operator's functions have taken in this cycle
    reserved_ns: int  # and how much longer they are expected to take
    judging_ns: int
    reported: int
    fresh: int  # a bit for each device with a state that no cycle has used
    owed: int  # a bit for each device that has had no command since its last state
    down: int
    version: int
    round: int  # one decision, which lasts more than a cycle if a stop node is slow to answer
    round_ns: int
    turn: int  # counts rounds and changes of the command about to be sent
    has_changed: bool  # in stepped time: there is something new to judge
    is_urgent: bool
    has_cut: bool
    is_incomplete: bool  # in stepped time: an answer is missing, so the step must wait
    awaits_routine: bool
    laps: int
    unanswered: int
    holding_guards: int
    first_execution: int  # the row that is advanced first
    is_passed_over: bool  # there was no time to call a function of the execution that was advanced last
    inbox_bytes: int
    outbox_bytes: int
    outbox_sent: int
    is_behind: bool  # a function has been late
    recorded_edit: int
    recording_bytes: int
    recording_sent: int
    recorded_ns: int
    dropped: int
    played: int
    awaited_edit: int
    measured: int
    timing: Timing
    spare: Annotated[list[int], 4]
    polled: Annotated[list[int], MAX_DEVICES + LANES + 2]
    changed_in: Annotated[list[int], 64]  # the version in which what each bit of `reads` stands for last changed
    lanes: Annotated[list[Lane], LANES]
    devices: Annotated[list[Device], MAX_DEVICES]
    inputs: Annotated[list[Actuator], MAX_INPUTS]
    keys: Annotated[list[Key], MAX_STATE_SLOTS + MAX_SENSES]
    executions: Annotated[list[Execution], MAX_EXECUTIONS + 1]
    functions: Annotated[list[Function], MAX_FUNCTIONS + 1]
    nodes: Annotated[list[Node], MAX_NODES + 1]
    costs: Annotated[list[int], MAX_FUNCTIONS + 1]  # gathered here to be reported
    order: Annotated[list[int], MAX_NODES + 1]
    agendas: Annotated[list[Agenda], AGENDAS]
    incoming: StateFrame
    outgoing: CommandFrame
    inbox: Annotated[list[int], INBOX_WORDS]
    outbox: Annotated[list[int], OUTBOX_WORDS]
    recording: Annotated[list[int], TAPE_WORDS]
    heap: Annotated[list[float], HEAP_SLOTS]
