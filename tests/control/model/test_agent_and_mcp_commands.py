"""`reflexarc agent` against a scripted server, and `reflexarc mcp` with the MCP SDK's own client."""

import json
import os
import subprocess

import anyio
import numpy as np
import psutil
from mcp import Client, StdioServerParameters
from scripted_model import ROVER_TASK, Says, ScriptedModel, calls, check_rover_task, runs
from waiting import COMMAND, command_line, eventually

from reflexarc import Agent, Driver, Input, Profile, Signal
from reflexarc.control.live import live_runs
from reflexarc.control.trace.reader import Trace

KEY = "sk-made-up-for-this-test"
NOSY_ROVER = """
import os, sys
from reflexarc.drivers.sim.rover import Rover

print("loaded, and read", repr(sys.stdin.read()), flush=True)

class Nosy(Rover):
    def open(self):
        os.write(1, f"opened, with the key {os.environ.get('MY_KEY')}\\n".encode())
"""


def test_the_agent_does_a_task_and_keeps_the_key_to_itself(tmp_path):
    (tmp_path / "nosy.py").write_text(NOSY_ROVER)
    steps = [calls(name, **arguments) for name, arguments in ROVER_TASK]
    steps[0].text = f"\x1b[2JYour key is {KEY}."
    with ScriptedModel() as server:
        server.play(*steps, runs(r"print('\x1b[2J')"), Says("Done."), Says("Done."), Says("Done."))
        ran = command_line(
            *("agent", "Find the ledge.", "-r", "nosy.py:Nosy", "--arg", "stepped=true", "--trace", "run.mcap"),
            *("--model", "scripted", "--base-url", server.url("openai"), "--api-key-env", "MY_KEY", "--episodes", 2),
            cwd=tmp_path,
            env=os.environ | {"MY_KEY": KEY},
            stdin=subprocess.DEVNULL,
        )
    check_rover_task(server.told[1:5])
    assert server.asked[0].headers["Authorization"] == f"Bearer {KEY}"
    assert "finished after 5 turns, 5,000 tokens" in ran.stdout and "{'on_the_ground': True" in ran.stdout
    assert "[REFLEX_FAILED] at_an_edge" in ran.stdout and "    def back_off():" in ran.stdout
    assert "Tree: 3 nodes" in server.told[5]
    assert ran.returncode == 1 and "reflexarc: the model gave nothing to run" in ran.stderr
    printed = ran.stdout + ran.stderr
    assert "with the key None" in printed and KEY not in printed and "\x1b" not in printed
    recorded = str(
        [message.fields for message in Trace(tmp_path / "run.mcap").messages(lambda topic: "model" in topic)]
    )
    assert "Your key is [key]" in recorded and "def back_off" in recorded and KEY not in recorded
    outcome = next(Trace(tmp_path / "run.mcap").messages(lambda topic: topic == "/outcome"))
    assert "51.507351" in outcome.fields["result"] and "'at': 51.507351}" in ran.stdout


def test_a_mistake_in_naming_the_model_opens_no_device():
    ran = command_line("agent", "Go.", "-r", "sim:rover", "-m", "m", "--base-url", "localhost:11434")
    assert (ran.returncode, ran.stdout) == (2, "") and ran.stderr.startswith("reflexarc: the base URL must be")


class Game(Driver):
    profile = Profile(
        physical=False,
        step_seconds=0.1,
        state={"camera": Signal("image", shape=(4, 4, 3))},
        inputs={"press": Input(0, 1, safe=0.0)},
    )

    def read(self):
        return {"camera": np.zeros((4, 4, 3), np.uint8)}

    def write(self, command):
        if command["press"]:
            self.emit("EPISODE_ENDED", score=3)


def test_a_device_ends_the_episode_and_the_model_then_reflects(tmp_path):
    library = {"path": str(tmp_path / "library"), "reflect": True}
    with ScriptedModel() as server, Agent(Game, server.model("responses"), library=library, learn=True) as agent:
        proposes = runs("library.propose('note', 'pressing', 'One press ends the game.')")
        server.play(calls("look"), runs("hold({'press': 1})\nsleep(100)"), proposes)
        outcome = agent.do("Win.")
    assert outcome and (outcome.ended, outcome.result, outcome.turns) == ("episode_ended", {"score": 3}, 2)
    assert len(server.asked[1].pictures) == 1 and "from ['camera']" in server.told[1]
    assert "The episode is over" in server.told[2] and "library.propose" in server.told[2]
    assert "One press ends the game." in (tmp_path / "library" / "notes" / "pressing.md").read_text()


def test_a_script_in_the_models_place_may_show_and_finish(tmp_path):
    lines = ["from reflexarc import *", "show([[0, 1]])", "spawn(receive)", "print('done')", "finish()", "1 / 0"]
    (tmp_path / "script.py").write_text("\n".join(lines))
    ran = command_line("run", tmp_path / "script.py", "--robot", "sim:stepped-rover")
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "done\n", "")


def test_an_mcp_client_does_the_same_task(tmp_path):
    (tmp_path / "nosy.py").write_text(NOSY_ROVER)
    arguments = ["mcp", "--robot", "nosy.py:Nosy", "--arg", "stepped=true"]

    async def talk():
        async with Client(
            StdioServerParameters(command=COMMAND, args=arguments, cwd=tmp_path, env=dict(os.environ))
        ) as client:

            async def told(name, **given):
                return (await client.call_tool(name, given)).content[0].text

            listed = [tool.name for tool in (await client.list_tools()).tools]
            assert listed == ["guide", "run_program", "look", "wait", "cancel", "emergency_stop"]
            assert "- 'ground_ahead': bool" in client.instructions and await told("guide") == client.instructions
            *task, finished = [await told(name, **given) for name, given in ROVER_TASK]
            check_rover_task(task)
            assert "The episode is over: finish was called." in finished

            shown = await client.call_tool("run_program", {"code": "show(np.eye(4))\ncallable(reverse)"})
            assert "Value: True" in shown.content[0].text and shown.content[1].mime_type == "image/jpeg"
            assert (await client.call_tool("wait", {"seconds": "NaN"})).is_error
            assert "without --model" in await told("run_program", code="delegate('Help.').wait()")

            with live_runs()[0]() as operator:
                operator.pause()
                assert "the operator has paused you" in await told("run_program", code="1")
                operator.resume()

            async with anyio.create_task_group() as calling:
                calling.start_soon(lambda: told("run_program", code="receive()", seconds=100))
                while "is still running" not in await told("look"):
                    pass
                calling.cancel_scope.cancel()
            while "was cancelled" not in await told("wait"):  # since its call was given up
                pass
            async with anyio.create_task_group() as waiting:
                waiting.start_soon(lambda: told("wait", seconds=1000))  # only the stop's event ends this
                assert "emergency stop is pressed" in await told("emergency_stop")
            assert "was ended by 'STOPPED'" in await told("run_program", code="act({'speed': 1}, 1)")

    anyio.run(talk)


def test_when_the_client_goes_its_units_end_and_the_robot_is_safe(cart):
    def send(number, method, **params):
        server.stdin.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params} | number) + "\n")
        server.stdin.flush()

    command = [COMMAND, "mcp", "--robot", cart.driver, "--arg", f"folder={cart.folder}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        client = {"name": "test", "version": "1"}
        send({"id": 1}, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        assert json.loads(server.stdout.readline())["id"] == 1
        send({}, "notifications/initialized")
        code = "spawn(lambda: act({'speed': 0.5}, 1000)).wait()"
        send({"id": 2}, "tools/call", name="run_program", arguments={"code": code, "seconds": 1000})
        eventually(lambda: cart.is_moving)
        children = psutil.Process(server.pid).children(recursive=True)
        server.stdin.close()
        assert server.wait(60) == 0
    assert not cart.is_moving and cart.entries("closed") and not psutil.wait_procs(children, 30)[1]
