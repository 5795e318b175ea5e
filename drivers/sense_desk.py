"""A worker's dealings with the run about senses: their definitions, their first values, and which are late."""

from collections.abc import Callable

from reflexarc.drivers import frames
from reflexarc.drivers.senses import Senses, State
from reflexarc.drivers.slots import read_sense


class SenseDesk(Senses):
    def __init__(self, tell: Callable[[frames.Message], None], send_state: Callable[[], None]) -> None:
        super().__init__()
        self._tell, self._send_state = tell, send_state
        self._unanswered: dict[int, int] = {}  # each definition's cell, by its ticket
        self._told_late: list[int] = []

    def define(self, order: frames.DefineSense) -> None:
        self.change(order)
        self._unanswered[order.ticket] = order.cell

    def advance(self, state: State) -> None:
        """Answer each definition once its first value is in a state."""
        if self.has_changes:
            self.compute(state, 0)
        ready = {ticket: cell for ticket, cell in self._unanswered.items() if cell in self.cells}
        if ready:
            self._send_state()
        for ticket, cell in ready.items():
            del self._unanswered[ticket]
            self._tell(frames.Answer(ticket, *read_sense(self.cells[cell])))

    def follow(self, state: State) -> None:
        """Say what has to come after the state that shows it."""
        if self._unanswered:
            self.advance(state)
        if (late := self.late_cells) != self._told_late:
            self._told_late = late
            self._tell(frames.LateSenses(late))
