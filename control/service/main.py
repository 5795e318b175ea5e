"""The life of the arbiter's process: it opens the devices, serves the run, and leaves nothing behind."""

import contextlib
import gc
import os
import resource
import shutil
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.launch import Launch, Opened, Replay
from reflexarc.control.service.device_link import DeviceLink
from reflexarc.control.service.engine import Engine
from reflexarc.control.service.forks import Forks
from reflexarc.control.service.player import AbsentDevice
from reflexarc.control.service.reactor import Reactor
from reflexarc.control.service.service import Parts, Service
from reflexarc.control.service.tracing import RecorderProcess
from reflexarc.drivers import frames
from reflexarc.drivers.attachment import Attachment
from reflexarc.drivers.device_process import Assignment
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.drivers.kernel import name_process, open_process, wake_with_parent
from reflexarc.drivers.stop_line import Press
from reflexarc.reflex_engine import orders
from reflexarc.reflex_engine.layout import Device, Layout
from reflexarc.reflex_engine.message_socket import MessageSocket

_LAST_NEWS_SECONDS = 2.0


class Opening:
    """Stands in for the service while the devices open and the robot's layout is not yet known."""

    def __init__(self) -> None:
        self.halted: set[DeviceLink] = set()
        self.failed: list[DeviceLink] = []
        self.early: list[tuple[DeviceLink, frames.Message]] = []

    def on_connected(self, link: DeviceLink, is_halted: bool) -> None:
        if is_halted:
            self.halted.add(link)

    def on_down(self, link: DeviceLink) -> None:
        self.failed.append(link)
        link.close()

    def on_halt(self, link: DeviceLink, press: Press | None) -> None:
        self.halted.add(link)

    def on_message(self, link: DeviceLink, message: frames.Message) -> None:
        self.early.append((link, message))

    def on_reactive_lost(self, how: str, _running: int) -> None:
        raise DeviceError(f"the reactive process {how} as it started")


class Life:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._reactor, self._opening = Reactor(), Opening()
        self._is_told_to_end = self._is_orphaned = False
        self._service: Service | None = None
        self._watch_for_the_end()
        cores = sorted(os.sched_getaffinity(0))
        self._core = cores[-1 - launch.siblings % len(cores)] if len(launch.devices) == 1 else None
        self._links = [
            DeviceLink(
                self._reactor,
                Assignment(device, folder=launch.folder, core=self._core, path=launch.path),
                self._opening,
            )
            for device in launch.devices
        ]
        self._absent = [
            AbsentDevice(self._reactor, Assignment(Attachment(device["name"], "a recording")), self._opening)
            for device in (launch.replay.layout if launch.replay else ())
        ]
        sockets = [link.cycle_end.fileno() for link in self._links]
        forks = Forks(self._reactor, Path(launch.folder), launch.path)
        recorder = RecorderProcess(Path(launch.folder)) if launch.trace else None
        engine = Engine(self._reactor, sockets, recorder, self._opening)  # type: ignore[arg-type]
        self._parts = Parts(self._reactor, forks, engine, recorder)

    def _watch_for_the_end(self) -> None:
        host = open_process(self._launch.host_pid)

        def end(*_: object) -> None:
            self._is_told_to_end = True

        def on_host_exit() -> None:
            self._reactor.forget(host)
            self._is_orphaned = self._is_told_to_end = True

        self._reactor.watch(host, on_host_exit)
        signal.signal(signal.SIGTERM, end)
        woken, bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(bell)
        self._reactor.watch(woken, lambda: os.read(woken, 64))

    def open(self) -> Service:
        service = self._open_recording(self._launch.replay) if self._launch.replay else self._open_devices()
        self._until(
            lambda: service.devices.are_online and service.pool.has_spare and service.engine.is_running,
            self._start_one_turn,
        )
        return service

    def _open_recording(self, replay: Replay) -> Service:
        launch = self._launch
        setup = orders.Setup(
            replay.layout, launch.folder, launch.reactive_budget_ms / 1000, False, None, tape=replay.tape
        )
        service = self._service = Service(self._parts, [*self._absent], setup, launch)
        assert service.player
        for link in self._absent:
            link.player, link.is_connected, link.is_online = service.player, True, True
        return service

    def _open_devices(self) -> Service:
        for link in self._links:
            link.start()
        failed = self._opening.failed
        self._until(lambda: all(link.is_connected or link in failed for link in self._links), self._open_one_turn)
        links = [link for link in self._links if link not in failed]
        if not links:
            raise DeviceError(f"{failed[0].name}: {failed[0].trouble}")
        layout = Layout([Device(link.name, link.profile, link.attachment.prefix) for link in links if link.profile])
        is_paced = all(device.profile.max_hz and not device.profile.step_seconds for device in layout.devices)
        launch = self._launch
        setup = orders.Setup(
            layout.describe(),
            launch.folder,
            launch.reactive_budget_ms / 1000,
            is_paced,
            self._core,
            launch.is_rehearsal,
        )
        self._until(lambda: self._parts.engine.is_loaded, self._open_one_turn)  # the run's time starts after that
        service = self._service = Service(self._parts, links, setup, launch)
        for link in links:
            link.observer = service.devices
            service.devices.on_connected(link, link in self._opening.halted)
        for link, message in self._opening.early:
            if link in links:
                service.devices.on_message(link, message)
        for link in failed:
            service.news.tell(Event("DEVICE_ABSENT", {"reason": f"{link.name}: {link.trouble}", "by": link.name}))
        return service

    def _open_one_turn(self) -> None:
        self._reactor.wait(1)
        for link in self._opening.failed:
            if not link.attachment.optional:
                raise (UsageError if link.is_usage_error else DeviceError)(f"{link.name}: {link.trouble}")

    def _start_one_turn(self) -> None:
        assert self._service
        self._service.turn()
        if self._service.pool.trouble:
            raise DeviceError(self._service.pool.trouble)
        for link in self._service.devices.links:
            if link.trouble and not link.is_connected:
                raise DeviceError(f"{link.name}: {link.trouble}")

    def _until(self, is_done: Callable[[], bool], turn: Callable[[], None]) -> None:
        while not is_done():
            if self._is_told_to_end:
                raise DeviceError("the run was ended as it started")
            turn()

    def serve(self, service: Service) -> None:
        gc.freeze()
        while not (self._is_told_to_end or service.is_closing):
            service.turn()
        service.begin_closing()
        while service.units.running:
            service.turn()
        give_up = self._reactor.timers.after(_LAST_NEWS_SECONDS, lambda: give_up.cancel())
        while not (service.news.has_listener or self._is_orphaned) and give_up.callback:
            service.turn()
        service.news.deliver(is_last=True)
        service.desk.send_replies()
        while self._reactor.has_unsent and give_up.callback:
            self._reactor.wait(0.01)
            self._reactor.flush()

    def close(self) -> None:
        for link in self._links:
            link.close()
        for link in self._links:
            link.await_closed()
        self._parts.engine.close()
        if self._parts.recorder:
            self._parts.recorder.close()
        self._parts.forks.close()
        if self._service:
            self._service.quarantine.close()
            self._service.desk.close()


def main() -> None:
    name_process("arbiter")
    wake_with_parent()
    host = MessageSocket(socket.socket(fileno=int(sys.argv[1])), Launch)
    launch: Launch = host.await_one()
    with contextlib.suppress(PermissionError):  # children do not inherit this
        os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
        os.nice(-10)
    life = Life(launch)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each thread of each unit has a socket
    try:
        try:
            service = life.open()
        except (DeviceError, UsageError) as error:
            host.send(Opened(str(error), isinstance(error, UsageError)))
        else:
            host.send(Opened())
            life.serve(service)
    finally:
        life.close()
        shutil.rmtree(Path(launch.folder), ignore_errors=True)


if __name__ == "__main__":
    main()
