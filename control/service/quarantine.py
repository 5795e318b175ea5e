"""The processes for confined code: a fork server, interpreters and units of its own, started at first need."""

from typing import TYPE_CHECKING

from reflexarc.control.launch import Confinement, scratch_folder
from reflexarc.control.service.forks import Forks
from reflexarc.control.service.unit_pool import UnitPool
from reflexarc.drivers.confinement import Walls
from reflexarc.drivers.images import ring_paths
from reflexarc.reflex_engine.plan import CONFINED

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

MAX_CONFINED_PROCESSES = 64  # the programs of further nodes wait for one to end


class Quarantine:
    def __init__(self, run: "Service", confinement: Confinement) -> None:
        self._run, self._readable = run, confinement.readable
        self.are_walls_required = confinement.is_required(run.layout.profile.physical or run.player is not None)
        self.forks: Forks | None = None
        self.pool: UnitPool | None = None

    def start_interpreters(self) -> Forks:
        if not self.forks:
            run, scratch = self._run, scratch_folder(self._run.folder)
            scratch.mkdir(exist_ok=True)
            readable = (*self._readable, *map(str, ring_paths(run.folder)))
            self.forks = Forks(run.reactor, run.folder, [], Walls(self.are_walls_required, str(scratch), readable))
            run.recovery.start_interpreters(self.forks, CONFINED)
        return self.forks

    def start_pool(self) -> UnitPool:
        self.pool = self.pool or UnitPool(self._run, self.start_interpreters(), MAX_CONFINED_PROCESSES)
        return self.pool

    def close(self) -> None:
        if self.forks:
            self.forks.close()
