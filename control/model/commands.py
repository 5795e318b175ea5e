"""`reflexarc agent` and `reflexarc mcp`."""

import contextlib
from typing import Annotated

import typer

from reflexarc.control.commands.options import (
    BudgetOption,
    DriverArguments,
    LearnOption,
    LibraryOption,
    NoTraceOption,
    RobotOption,
    TraceOption,
    TrustOption,
    driver_arguments,
)
from reflexarc.control.model.endpoints import Model
from reflexarc.control.model.limits import Limits
from reflexarc.drivers.extras import require_extra

_MODEL_HELP = (
    "claude-... goes through Anthropic's SDK and all else through OpenAI's; anthropic:NAME or openai:NAME decides."
)
BaseUrl = Annotated[str | None, typer.Option(metavar="URL", help="Another server: Ollama, llama.cpp, vLLM, a gateway.")]
KeyVariable = Annotated[
    str | None, typer.Option(metavar="NAME", help="The variable that holds the key. A --base-url gets none without it.")
]


def agent(
    task: Annotated[str, typer.Argument(metavar="TASK", help="What to do, in words.", show_default=False)],
    robot: RobotOption,
    model: Annotated[str, typer.Option("--model", "-m", metavar="M", help=_MODEL_HELP, show_default=False)],
    arg: DriverArguments = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    no_tools: Annotated[bool, typer.Option("--no-tools", help="Take programs as fenced code.")] = False,
    no_pictures: Annotated[bool, typer.Option("--no-pictures", help="Send the model no pictures.")] = False,
    episodes: Annotated[int, typer.Option(min=1, help="Do the task so many times, with one tree.")] = 1,
    max_turns: Annotated[int, typer.Option(help="Calls of the model in an episode.")] = Limits.turns,
    max_seconds: Annotated[float, typer.Option(help="Wall-clock time in an episode.")] = Limits.seconds,
    max_tokens: Annotated[int, typer.Option(help="Tokens read and written in an episode.")] = Limits.tokens,
    context_tokens: Annotated[int, typer.Option(help="Older turns are dropped beyond this.")] = Model.context_tokens,
    reply_tokens: Annotated[int, typer.Option(help="The most in one reply.")] = Model.reply_tokens,
    timeout: Annotated[float, typer.Option(help="Seconds that the endpoint has for each try.")] = Model.timeout,
    retries: Annotated[int, typer.Option(help="Further tries of a request that fails.")] = Model.retries,
    library: LibraryOption = None,
    learn: LearnOption = False,
    trust_programs: TrustOption = False,
    reactive_budget_ms: BudgetOption = None,
    trace: TraceOption = None,
    no_trace: NoTraceOption = False,
) -> None:
    """Have a language model do a task.

    For example: reflexarc agent "Dock." --robot sim:rover --model NAME

    Its programs run confined. Exits with 0 if it finishes, or the device ends the episode, and otherwise with 1.
    """
    from reflexarc.control.commands.program_run import ARBITER_LOST, INTERRUPTED, ending_undisturbed
    from reflexarc.control.model.agent import Agent, checked_task
    from reflexarc.control.model.wording import word_result
    from reflexarc.control.printing import printable
    from reflexarc.drivers.errors import DeviceError
    from reflexarc.units.connection import RunEndedError

    checked_task(task)
    Limits(max_turns, max_seconds, max_tokens)
    asked = Model(
        model,
        base_url=base_url,
        api_key_env=api_key_env,
        tools=not no_tools,
        pictures=not no_pictures,
        context_tokens=context_tokens,
        reply_tokens=reply_tokens,
        timeout=timeout,
        retries=retries,
    )
    try:
        with (
            Agent(
                robot,
                asked,
                args=driver_arguments(arg),
                library=library,
                learn=learn,
                trust_programs=trust_programs,
                reactive_budget_ms=reactive_budget_ms,
                trace=trace or not no_trace,
            ) as working,
            ending_undisturbed(),
        ):
            for _ in range(episodes):
                outcome = working.do(task, max_turns=max_turns, max_seconds=max_seconds, max_tokens=max_tokens)
                turns = f"{outcome.turns:,} turn{'s' * (outcome.turns != 1)}"
                cost = f"{turns}, {outcome.tokens:,} tokens and {outcome.seconds:.0f} s"
                result = f": {word_result(outcome.result)}" if outcome.result is not None else ""
                with contextlib.suppress(OSError):
                    print(printable(f"\n{outcome.ended} after {cost}{result}"), flush=True)
                if outcome.ended in ("stopped", "endpoint_failed"):
                    break
    except KeyboardInterrupt:
        raise DeviceError(INTERRUPTED) from None
    except RunEndedError:
        raise DeviceError(ARBITER_LOST) from None
    if not outcome:
        raise DeviceError(f"{outcome.reason}; the robot has been made safe")


def mcp(
    robot: RobotOption,
    arg: DriverArguments = None,
    model: Annotated[str | None, typer.Option("--model", "-m", metavar="M", help="A model for sub-agents.")] = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    library: LibraryOption = None,
    learn: LearnOption = False,
    trust_programs: TrustOption = False,
    reactive_budget_ms: BudgetOption = None,
    trace: TraceOption = None,
    no_trace: NoTraceOption = False,
) -> None:
    """Serve the robot to an MCP client, over stdio."""
    require_extra("mcp", "mcp", "PIL")
    from reflexarc.control.model.mcp_server import serve
    from reflexarc.control.model.session import Setup
    from reflexarc.control.robot_file import find_robot

    def setup() -> Setup:
        helper = None if model is None else Model(model, base_url=base_url, api_key_env=api_key_env)
        found = find_robot(robot, driver_arguments(arg))
        return Setup(found, helper, library, learn, trust_programs, reactive_budget_ms, trace or not no_trace)

    with contextlib.suppress(KeyboardInterrupt):  # it is how some clients end their servers
        serve(setup)


def register(app: typer.Typer) -> None:
    app.command()(agent)
    app.command()(mcp)
