"""The engine: decides what happens to each call and each read of a replayed agent."""

from collections.abc import Callable
from typing import Any

from otel_agent_replay.diff import calls, fields
from otel_agent_replay.engine.decisions import Decision, IncomingCall, Origin, RunBody, Stop, Wait
from otel_agent_replay.engine.matchers import Matcher
from otel_agent_replay.engine.policies import MissPolicy
from otel_agent_replay.engine.reads import WALL_CLOCKS, ReadLive, RecordedReads, RecordedValue, SkipSleep, function_of
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.run import ENTROPY, PROLOGUE, RUN, Entry, Run

# No warning is given when one of these was not recorded: tracked files and entropy never are, and timing varies.
_QUIET_SOURCES = ("file", "status", "finished", ENTROPY)
_RANDOM_SOURCES = (ENTROPY, "random.", "Math.random", "uuid", "numpy entropy", "temporary name")


class Engine:
    """The matcher finds a call's recorded step, and the policy says what to do when there is none.

    The caller must hold a lock around `decide` and `verify`.
    """

    def __init__(
        self, run: Run, matcher: Matcher, on_miss: MissPolicy, current_call_sites: Callable[[], set[str]] = set
    ) -> None:
        """`current_call_sites` returns the sites that reads can have in the agent's code as it is now."""
        self.matcher = matcher
        self.on_miss = on_miss
        self._entry = run.entry or Entry()
        self._reads = RecordedReads(run.reads, current_call_sites)
        self.has_entered = self._entry.kind == "command"

    def decide(self, call: IncomingCall) -> Decision:
        decision = self._choose(call)
        if decision.step:
            self.matcher.use(decision.step)
        if findings := self.matcher.take_findings():
            decision = decision._replace(events=[*findings, *decision.events])
        if self.on_miss.has_left_recording:  # Warnings are about what is not in the recording, which is now expected.
            decision = decision._replace(events=[e for e in decision.events if not isinstance(e, events.Warned)])
        return decision

    def _choose(self, call: IncomingCall) -> Decision:
        if not self.has_entered and call.origin.is_top_level and call.entry == self._entry.kind:
            return self._enter(call)
        if step := self.matcher.find(call):
            return self.on_miss.override(step) or self.matcher.replay(call, step)
        is_outside_run = self.is_outside_run(call.origin)
        if not is_outside_run and (substitute := self.on_miss.substitute(call, self.matcher)):
            return substitute
        decision = self.matcher.miss(call)
        if isinstance(decision, Stop) and self.matcher.covers_process and self._is_background(call):
            return Wait(decision.reason, is_excused_by_entry=is_outside_run)
        return decision

    def is_outside_run(self, origin: Origin) -> bool:
        """Return whether this is work of a process that hosts many runs, done outside the replayed one."""
        return origin.is_top_level and not self._entry.whole_process

    def _is_background(self, call: IncomingCall) -> bool:
        """Return whether the run can do without an answer to this call."""
        if self.is_outside_run(call.origin):
            return self.has_entered or bool(call.entry) or self.matcher.was_recorded(call)
        return call.is_daemon_listener

    def _enter(self, call: IncomingCall) -> RunBody:
        """Start the run. In a process that hosts many runs, any call of the entry only triggers the recorded one."""
        self.has_entered = True
        entry = self._entry
        recorded = calls.normalize_call("agent", entry.name, entry.input, b"")
        actual = calls.normalize_call(call.kind, call.name, self.matcher.relocation.in_json(call.input), b"")
        if recorded == actual or (entry.whole_process and self.matcher.placeholders.fit(recorded, actual)):
            return RunBody("entry", RUN, events=[events.EntryReached()])
        findings = [events.EntryDiffers(recorded, actual)] if entry.whole_process else []
        return RunBody("recorded_entry", RUN, events=[*findings, events.EntryReached()])

    def verify(self, step: int, field: str, recorded: Any, actual: Any) -> list[events.Event]:
        """Compare typed JSON that the agent sent in the middle of a step. If it differs, the last event says so."""
        in_json = self.matcher.relocation.in_json
        differences = fields.differences({field: in_json(recorded)}, {field: in_json(actual)})
        if any(differences):
            differences = self.matcher.placeholders.unexplained(*differences)
        findings = self.matcher.take_findings()
        if not any(differences) or self.matcher.is_volatile(step, *differences):
            return findings
        if field == "stdin" and self.on_miss.accepts_input(step, self.matcher):
            findings.append(events.Acknowledged(step))
        else:
            findings.append(events.ValuesDiffer(step, *differences, part=field, stops=not self.matcher.is_lenient))
        return findings

    def decide_read(
        self, source: str, site: str, origin: Origin, *, incidental: bool = False, has_call_site: bool = False
    ) -> RecordedValue | ReadLive:
        """Decide on a read of the clock, a file, a random value or the like. The arguments are those of `Read`."""
        site = self.matcher.relocation.file_name(site)
        key = origin.parent, self._reading_task(origin), source, site
        if recorded := self._reads.take(*key):
            return recorded
        if has_call_site and (recorded := self._reads.take_moved(*key)):
            return recorded
        if self.is_outside_run(origin) or not self.matcher.covers_process:
            return ReadLive()
        location = function_of(site) if has_call_site else site
        findings: list[events.Event] = []
        if self.matcher.is_lenient and (has_call_site or source.startswith(_RANDOM_SOURCES)):
            findings.append(events.NewSource(source, location))
        if not incidental and source not in _QUIET_SOURCES:
            answer = "got the recording's time" if source.startswith(WALL_CLOCKS) else "was read live"
            findings.append(events.Warned(f"{source} ({location}) was not in the recording, so it {answer}."))
        return ReadLive(findings)

    def decide_sleep(self, site: str, origin: Origin) -> SkipSleep | ReadLive:
        """Skip a recorded sleep, and the pause before a retry. Any other may be for a thread that is really at work."""
        if recorded := self._reads.take(origin.parent, self._reading_task(origin), "sleep", site):
            return SkipSleep((origin.parent, recorded.task, site), recorded.value)
        return SkipSleep() if self.matcher.has_just_failed else ReadLive()

    def _reading_task(self, origin: Origin) -> str:
        """Return the task that a read is looked up by. A host's start-up is recorded without tasks."""
        return "" if origin.parent == PROLOGUE and self.is_outside_run(origin) else origin.task
