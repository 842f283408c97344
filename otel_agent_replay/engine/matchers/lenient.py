"""The matcher of a probe, which goes on past a nonce or a duration so that the verdict can see them all."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, islice, pairwise
from typing import Any

from otel_agent_replay.diff import calls, fields, tokens
from otel_agent_replay.engine.changed_code import ChangedCode
from otel_agent_replay.engine.decisions import Answer, Decision, IncomingCall
from otel_agent_replay.engine.matchers.wire import WireMatcher
from otel_agent_replay.model import journal as events
from otel_agent_replay.model.plan import ReplayPlan
from otel_agent_replay.model.run import Function, Http, Step

_MAX_CANDIDATES = 50
# A shorter token may be an ordinary word or number elsewhere in the run.
_MIN_ID_LENGTH = 8


class LenientMatcher(WireMatcher):
    """Also matches a step that differs only in tokens of the same form, and reports the difference.

    A new id then stands for the recorded one: in later calls, and in the answers that repeat it. If the plan says
    which tokens are volatile, only those may differ, and they are not reported. Without a probe, none may.
    """

    def __init__(self, plan: ReplayPlan, changed_code: ChangedCode, directories: dict[str, str]) -> None:
        super().__init__(plan, changed_code, directories)
        self._volatile = plan.probe.volatile if plan.probe else {}
        self.is_lenient = self._volatile is None
        self._new_ids: dict[str, str] = {}
        self._differences: list[events.Event] = []

    def find_unequal(self, call: IncomingCall, normalized: dict[str, Any]) -> Step | None:
        """Prefer the task's next step, and then the step with the fewest differences."""
        similar = []
        for position, step in enumerate(islice(self._candidates(call), _MAX_CANDIDATES)):
            differences = fields.differences(calls.normalize_step(step), normalized)
            differences = self.placeholders.trial().drop_explained(*differences)
            if not any(differences):
                break
            changed = tokens.between(*differences)
            if changed is not None and (self.is_lenient or self.is_volatile(step.index, *differences)):
                is_next = position == 0 and step.task == call.origin.task
                similar.append((len(changed.tokens), step.index, step, differences, changed))
                if is_next:
                    return self._accept(step, differences, changed)
        fitting = super().find_unequal(call, normalized)
        return self._accept(*min(similar)[2:]) if similar and not fitting else fitting

    def is_volatile(self, step: int, expected: dict[str, Any], actual: dict[str, Any]) -> bool:
        known = (self._volatile or {}).get(step)
        changed = tokens.between(expected, actual) if known else None
        return bool(known and changed and changed.tokens and all(token[0] in known for token in changed.tokens))

    def _candidates(self, call: IncomingCall) -> Iterator[Step]:
        steps = () if self._volatile == {} else self.unused_children(call.origin)
        return (step for step in steps if step.kind == call.kind)

    def _accept(self, step: Step, differences: tuple[Any, Any], changed: tokens.Changes) -> Step:
        if self.is_lenient:
            self._differences.append(events.ValuesDiffer(step.index, *differences))
        for recorded, new in (*changed.renewed_words, *changed.tokens):
            if len(recorded) == len(new) >= _MIN_ID_LENGTH and "." not in new and recorded not in self._new_ids:
                self._new_ids[recorded] = new
                self.relocation.add_id(new, recorded)
        return step

    def take_findings(self) -> list[events.Event]:
        differences, self._differences = self._differences, []
        return [*super().take_findings(), *differences]

    def replay(self, call: IncomingCall, step: Step) -> Decision:
        decision = super().replay(call, step)
        if self._new_ids and isinstance(decision, Answer):
            return decision._replace(content=replace(step, payload=self._with_new_ids(step)))
        return decision

    def _with_new_ids(self, step: Step) -> Http | Function:
        if not isinstance(step.payload, Http):
            output, items = self._in_json([step.function.output, step.function.items])
            return replace(step.function, output=output, items=items)
        http = step.payload
        body = tokens.replace(b"".join(http.chunks).decode("latin-1"), self._new_ids).encode("latin-1")
        chunks = [body[start:end] for start, end in pairwise(accumulate(map(len, http.chunks), initial=0))]
        return replace(http, response=self._in_json(http.response), chunks=chunks)

    def _in_json(self, value: Any) -> Any:
        return json.loads(tokens.replace(json.dumps(value), self._new_ids))
