"""`reflexarc mcp`: the robot as an MCP server over stdio, for a model that some other program is talking to."""

import fcntl
import importlib.metadata
import json
import math
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TextIO

import anyio
import anyio.to_thread
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from reflexarc.control.commands.program_run import ARBITER_LOST, ending_undisturbed
from reflexarc.control.model import prompt, tools
from reflexarc.control.model.limits import Limits
from reflexarc.control.model.progress import Progress
from reflexarc.control.model.session import Session, Setup, open_session
from reflexarc.control.model.talk import PICTURE_TYPE, Observation, ToolSpec, not_done
from reflexarc.drivers.errors import DeviceError, UsageError
from reflexarc.units.connection import RunEndedError

PATIENCE_SECONDS = 30.0  # clients commonly give a call up after a minute
_CHECK_SECONDS = 0.2
_SUB_AGENTS_LIMITS = Limits(seconds=math.inf)  # a client may stay for days
_GUIDE = ToolSpec(
    "guide",
    "How to program this robot: its signals, inputs and calls, and its reflex tree. Read it before your first program, "
    "unless you have been given all of this server's instructions, which are the same text.",
    {"type": "object", "properties": {}},
)


def serve(setup: Callable[[], Setup]) -> None:
    """Until the client goes. The protocol has a thread that can be left, since nothing interrupts a read of stdin."""
    requests, replies = _take_stdio()
    with open_session(setup(), Progress(None), PATIENCE_SECONDS) as session, ending_undisturbed():
        session.begin_episode(_SUB_AGENTS_LIMITS)
        protocol = threading.Thread(target=anyio.run, args=(_Tools(session).serve, requests, replies), daemon=True)
        protocol.start()
        while protocol.is_alive():
            if session.run.operator.has_ended:
                raise DeviceError(ARBITER_LOST)
            protocol.join(_CHECK_SECONDS)


def _take_stdio() -> tuple[TextIO, TextIO]:
    """The SDK does the like as it begins to serve, but by then drivers have been loaded and have inherited both."""
    reading, writing = (fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3) for descriptor in (0, 1))
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(sys.stderr.fileno(), 1)
    return (
        os.fdopen(reading, encoding="utf-8", errors="replace", closefd=False),
        os.fdopen(writing, "w", encoding="utf-8", newline="\n", closefd=False),
    )


class _Tools:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._turning = threading.Lock()

    async def serve(self, requests: TextIO, replies: TextIO) -> None:
        server: Server[Any] = Server(
            "reflexarc",
            version=importlib.metadata.version("reflexarc"),
            instructions=self._session.prompt(prompt.WITH_TOOLS),
            on_list_tools=self._list,
            on_call_tool=self._call,
        )
        try:
            async with stdio_server(anyio.wrap_file(requests), anyio.wrap_file(replies)) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        except* (BrokenPipeError, ConnectionResetError):
            pass  # the client has gone

    async def _list(self, _context: object, _page: object) -> types.ListToolsResult:
        listed = [
            types.Tool(
                name=spec.name,
                description=spec.description,
                input_schema=spec.schema,
                annotations=types.ToolAnnotations(read_only_hint=spec.name in ("guide", "look", "wait")),
            )
            for spec in (_GUIDE, *tools.tool_specs())
        ]
        return types.ListToolsResult(tools=listed)

    async def _call(self, _context: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        has_left = threading.Event()
        try:
            # A limiter of its own, so that no number of waiting calls can hold an emergency stop up.
            seen = await anyio.to_thread.run_sync(
                self._answer, call, has_left, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
            )
        finally:
            has_left.set()
        pictures = [types.ImageContent(data=picture, mime_type=PICTURE_TYPE) for picture in seen.pictures]
        return types.CallToolResult(content=[types.TextContent(text=seen.text), *pictures], is_error=seen.is_error)

    def _answer(self, call: types.CallToolRequestParams, has_left: threading.Event) -> Observation:
        session = self._session
        try:
            if call.name == _GUIDE.name:
                return Observation(session.prompt(prompt.WITH_TOOLS))
            tool = tools.tool_called(call.name, json.dumps(call.arguments or {}))
            seen = session.seat.use(tool, has_left.is_set) or Observation("The call was given up.", is_error=True)
            return self._turn_episode(seen) if seen.ends_episode else seen
        except UsageError as error:
            return not_done(error)
        except RunEndedError:
            return Observation(ARBITER_LOST, is_error=True)

    def _turn_episode(self, seen: Observation) -> Observation:
        """The model has been told that its episode is over, so its next call belongs to a new one."""
        session = self._session
        with self._turning:
            if not session.seat.is_over:
                return seen
            question = session.run.learner.reflection_prompt()
            session.end_episode()
            session.begin_episode(_SUB_AGENTS_LIMITS)
        return replace(seen, text=f"{seen.text}\n\n{question}") if question else seen
