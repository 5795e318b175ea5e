"""The reference misses nothing, and an editor or `--help` can explain each call and command."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from manual import COMMANDS, ROOT, code_spans

import reflexarc
from reflexarc import testing
from reflexarc.units.motion import Stream

REFERENCE = code_spans(ROOT / "docs/reference.md")
PUBLIC = {name: getattr(reflexarc, name) for name in reflexarc.__all__}
PUBLIC |= {name: getattr(testing, name) for name in ("Rig", "fixture", "task")}
HANDLES = [Stream, *(PUBLIC[name] for name in ("Agent", "ClosedLoop", "Driver", "Entry", "Rig", "Run"))]
HANDLES += [type(reflexarc.facts), type(reflexarc.library)]
MEMBERS = {
    f"{handle.__name__}.{name}": member
    for handle in HANDLES
    for name, member in vars(handle).items()
    if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
}


def test_the_reference_has_every_public_name_and_method():
    listed = {re.match(r"(?:@|with |facts\.|library\.)?(\w*)", span)[1] for span in REFERENCE}
    assert [name for name in [*PUBLIC, *MEMBERS] if name.split(".")[-1] not in listed] == []


def test_the_reference_gives_each_function_its_real_parameters():
    for name, function in PUBLIC.items():
        if inspect.isfunction(function) and name not in ("action", "routine"):
            signature = inspect.signature(function)
            bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
            expected = name + str(inspect.Signature(bare)).replace("'", '"')
            assert expected in [span.removeprefix("@") for span in REFERENCE]


def test_the_reference_has_every_command():
    starts = [f"{span} " for span in REFERENCE]
    leaves = [name for name, command in COMMANDS.items() if not hasattr(command, "commands")]
    assert [name for name in leaves if not any(span.startswith(f"{name} ") for span in starts)] == []


def test_every_public_call_has_a_docstring():
    assert [name for name, thing in (PUBLIC | MEMBERS).items() if not thing.__doc__] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_explains_itself_and_each_of_its_parameters(name):
    command = COMMANDS[name]
    assert not command.get_short_help_str(limit=65).endswith("..."), "its first sentence is cut off in the list"
    assert command.help
    assert [parameter.name for parameter in command.params if not parameter.help] == []


def test_a_users_program_passes_a_type_checker_which_finds_its_typos():
    program = Path(__file__).with_name("typed_program.py")
    done = subprocess.run([sys.executable, "-Pm", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_rig_that_is_given_a_driver_asks_for_its_profile():
    with pytest.raises(reflexarc.UsageError, match=r"Rig\(MyDriver\.profile\)"):
        testing.Rig(reflexarc.Driver)
