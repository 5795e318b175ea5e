"""Which part of the run answers each request, and the few answers that belong to no part."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from reflexarc.control.arbiter.effects import Event
from reflexarc.control.service.calls import Call
from reflexarc.control.service.units import Unit
from reflexarc.drivers.errors import with_place
from reflexarc.units import messages

if TYPE_CHECKING:
    from reflexarc.control.service.service import Service

Handler = Callable[[Call, Unit, Any], None]


def routes(run: "Service") -> dict[type[messages.Request], Handler]:
    def abandon(call: Call, _unit: Unit, request: messages.Abandon) -> None:
        if abandoned := run.desk.open_calls.get(call.key, {}).get(request.ticket):
            abandoned.abandon()
        call.abandon()

    def tell(call: Call, unit: Unit, request: messages.Tell) -> None:
        run.trace.record(request.name, **request.detail | {"unit": unit.name})
        if not unit.principal.holder.node:  # what the tree does is not the model's concern
            run.news.tell(Event(request.name, {**request.detail, "unit": unit.name}))
        call.reply()

    def record(call: Call, _operator: Unit, request: messages.Record) -> None:
        run.trace.record(request.topic, **request.fields)
        call.reply()

    def get_timing(call: Call, _unit: Unit, _request: messages.GetTiming) -> None:
        run.timing_calls.append(call)
        run.plan.set("plan", wants_timing=True)

    def prepare(call: Call, unit: Unit, request: messages.Prepare) -> None:
        (function,) = run.functions.define(request.parcel, unit.lane)

        def conclude() -> None:
            if function.is_compiled:
                run.functions.prepared.add(function.origin)
                call.reply()
            else:
                call.refuse(
                    with_place(f"it cannot be compiled: {function.reason}", function.part.filename, function.line)
                )
            run.functions.forget(function)
            run.turnstile.occupy(unit.id)

        run.turnstile.occupy(unit.id, is_capped=False)
        run.functions.when_translated([function], conclude)

    playing: dict[type[messages.Request], Handler] = {messages.PlayTape: run.player.play} if run.player else {}
    return playing | {
        messages.GetOverview: run.overview.ask,
        messages.RunController: run.motion.run_controller,
        messages.WaitUntil: run.motion.wait_until,
        messages.Act: run.motion.act,
        messages.Hold: run.motion.hold,
        messages.Call: run.motion.call_routine,
        messages.OpenStream: run.motion.open_stream,
        messages.FeedStream: run.motion.feed_stream,
        messages.CloseStream: run.motion.close_stream,
        messages.Sleep: run.motion.sleep,
        messages.Claim: run.motion.claim,
        messages.Release: run.motion.release,
        messages.GetChannels: run.motion.get_channels,
        messages.AtPriority: run.motion.at_priority,
        messages.PauseModel: run.pause.set,
        messages.BeginLimit: run.limits.begin,
        messages.EndLimit: run.limits.end,
        messages.GetState: run.devices.get_state,
        messages.EmergencyStop: run.devices.emergency_stop,
        messages.Reset: run.devices.reset,
        messages.Invoke: run.devices.invoke,
        messages.SetReflex: run.nodes.set_reflex,
        messages.DropReflexes: run.nodes.drop,
        messages.ListReflexes: run.nodes.list_some,
        messages.SetFact: run.facts.set,
        messages.GetFact: run.facts.get,
        messages.DropFact: run.facts.drop,
        messages.ListFacts: run.facts.list_all,
        messages.DefineSense: run.senses.define,
        messages.DropSense: run.senses.drop,
        messages.ListSenses: run.senses.list_all,
        messages.Spawn: run.units.spawn,
        messages.RunProgram: run.units.run_program,
        messages.Enrol: run.units.enrol,
        messages.SetUntil: run.units.set_until,
        messages.End: run.units.on_end,
        messages.Inspect: run.handles.inspect,
        messages.Join: run.handles.join,
        messages.Cancel: run.handles.cancel,
        messages.GetOutput: run.handles.get_output,
        messages.Send: run.handles.send,
        messages.Receive: run.handles.receive,
        messages.AwaitUnits: run.units.await_all,
        messages.AwaitReport: run.handles.await_report,
        messages.EndEpisode: run.units.end_episode,
        messages.Ask: run.questions.ask,
        messages.AwaitQuestion: run.questions.await_one,
        messages.Answer: run.questions.answer,
        messages.GetDigest: run.digest.take,
        messages.Record: record,
        messages.GetEvents: run.news.get_events,
        messages.Listen: run.news.listen,
        messages.GetTime: lambda call, *_: call.reply(run.timers.now()),
        messages.GetTiming: get_timing,
        messages.Prepare: prepare,
        messages.Abandon: abandon,
        messages.Tell: tell,
        messages.Disconnect: run.devices.disconnect,
    }
