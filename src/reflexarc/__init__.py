"""A robot control stack: plain Python reflexes, compiled and run in a hard-budgeted cycle.

The names are imported when they are first used, so that a driver loads nothing that only a run needs.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reflexarc.control.model.agent import Agent as Agent
    from reflexarc.control.model.endpoints import Model as Model
    from reflexarc.control.model.limits import Outcome as Outcome
    from reflexarc.control.run_handle import Run as Run
    from reflexarc.control.live import connect as connect
    from reflexarc.control.run import start as start
    from reflexarc.drivers.driver import Driver as Driver
    from reflexarc.drivers.driver import action as action
    from reflexarc.drivers.driver import routine as routine
    from reflexarc.drivers.errors import DeviceError as DeviceError
    from reflexarc.drivers.errors import UsageError as UsageError
    from reflexarc.drivers.profile import Input as Input
    from reflexarc.drivers.profile import Profile as Profile
    from reflexarc.drivers.profile import Signal as Signal
    from reflexarc.units.arguments import View as View
    from reflexarc.units.body import at_priority as at_priority
    from reflexarc.units.body import channels as channels
    from reflexarc.units.body import claim as claim
    from reflexarc.units.body import emergency_stop as emergency_stop
    from reflexarc.units.body import release as release
    from reflexarc.units.connection import RunEndedError as RunEndedError
    from reflexarc.units.entries import Entry as Entry
    from reflexarc.units.entries import current_entry as current_entry
    from reflexarc.units.entries import receive as receive
    from reflexarc.units.entries import spawn as spawn
    from reflexarc.units.entries import until as until
    from reflexarc.units.episode import delegate as delegate
    from reflexarc.units.episode import finish as finish
    from reflexarc.units.episode import show as show
    from reflexarc.units.knowledge import drop_sense as drop_sense
    from reflexarc.units.knowledge import facts as facts
    from reflexarc.units.knowledge import sense as sense
    from reflexarc.units.knowledge import senses as senses
    from reflexarc.units.library import library as library
    from reflexarc.units.memory import recall as recall
    from reflexarc.units.memory import remember as remember
    from reflexarc.units.motion import act as act
    from reflexarc.units.motion import call as call
    from reflexarc.units.motion import get_state as get_state
    from reflexarc.units.motion import hold as hold
    from reflexarc.units.motion import prepare as prepare
    from reflexarc.units.motion import profile as profile
    from reflexarc.units.motion import run_controller as run_controller
    from reflexarc.units.motion import sleep as sleep
    from reflexarc.units.motion import stream as stream
    from reflexarc.units.motion import wait_until as wait_until
    from reflexarc.units.outcomes import Cancelled as Cancelled
    from reflexarc.units.outcomes import Escalation as Escalation
    from reflexarc.units.outcomes import Event as Event
    from reflexarc.units.reflexes import controller as controller
    from reflexarc.units.reflexes import drop_reflex as drop_reflex
    from reflexarc.units.reflexes import reflexes as reflexes
    from reflexarc.units.reflexes import set_reflex as set_reflex
    from reflexarc.units.reflexes import stop as stop
    from reflexarc.units.replies import Report as Report
    from reflexarc.units.skills import ClosedLoop as ClosedLoop
    from reflexarc.units.skills import Result as Result
    from reflexarc.units.skills import Skill as Skill
    from reflexarc.units.skills import Stop as Stop
    from reflexarc.units.skills import skill as skill
else:
    _NAMES = {
        "control.model.agent": "Agent",
        "control.model.endpoints": "Model",
        "control.model.limits": "Outcome",
        "control.live": "connect",
        "control.run": "start",
        "control.run_handle": "Run",
        "drivers.driver": "Driver action routine",
        "drivers.errors": "DeviceError UsageError",
        "drivers.profile": "Input Profile Signal",
        "units.arguments": "View",
        "units.body": "at_priority channels claim emergency_stop release",
        "units.connection": "RunEndedError",
        "units.entries": "Entry current_entry receive spawn until",
        "units.episode": "delegate finish show",
        "units.knowledge": "drop_sense facts sense senses",
        "units.library": "library",
        "units.memory": "recall remember",
        "units.motion": "act call get_state hold prepare profile run_controller sleep stream wait_until",
        "units.outcomes": "Cancelled Escalation Event",
        "units.reflexes": "controller drop_reflex reflexes set_reflex stop",
        "units.replies": "Report",
        "units.skills": "ClosedLoop Result Skill Stop skill",
    }
    _MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name == "testing":
            return importlib.import_module("reflexarc.testing")
        if name not in _MODULES:
            raise AttributeError(f"module 'reflexarc' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"reflexarc.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
