"""Finds the model step of another instrumentation's trace whose prompt a request repeats."""

import math
import re
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from otel_agent_replay.diff import prompts
from otel_agent_replay.engine.decisions import IncomingCall
from otel_agent_replay.model.messages import SYSTEM_ROLES, Exchange, Prompt, parts_of
from otel_agent_replay.model.run import Http, Step
from otel_agent_replay.providers import exchange
from otel_agent_replay.redact.placeholder_matcher import PlaceholderMatcher

# A span covers all of an SDK's attempts, so each retry gets the failure again. This ends a loop that never gives up.
_MAX_RETRIES = 10
_STAND_IN_DIMENSIONS = 8


class ModelRequest(NamedTuple):
    url: str
    body: dict[str, Any]
    prompt: Prompt
    is_embeddings: bool
    # Whether the SDK is retrying by itself. None if it does not say.
    is_retry: bool | None


def parse_request(call: IncomingCall) -> ModelRequest | None:
    """Return None unless this is a model call to a known API."""
    http = Http(call.input, call.body)
    if call.kind != "model" or (parsed := exchange.parse(http)) is None:
        return None
    url = http.request["url"]
    if "/openai/deployments/" in url:  # A trace names either the deployment or its model.
        parsed.prompt.model = None
    is_embeddings = parsed.operation == "embeddings"
    is_retry = _is_retry(http.request["headers"])
    return ModelRequest(url, exchange.request_body(http), parsed.prompt, is_embeddings, is_retry)


def _is_retry(headers: dict[str, str]) -> bool | None:
    if count := headers.get("x-stainless-retry-count"):
        return count != "0"
    attempt = re.search(r"attempt=(\d+)", headers.get("amz-sdk-request", ""))
    return attempt[1] != "1" if attempt else None


def exchange_of(step: Step) -> Exchange:
    assert step.exchange is not None
    return step.exchange


def _whole_prompts(steps: Iterable[Step]) -> dict[int, Prompt]:
    """Return each step's prompt. One with only new tool results gets the history of the call that asked for them."""
    whole: dict[int, Prompt] = {}
    asked_by: dict[str, Step] = {}
    for step in steps:
        prompt = whole[step.index] = exchange_of(step).prompt
        system = [message for message in prompt.messages if message["role"] in SYSTEM_ROLES]
        new = [message for message in prompt.messages if message["role"] not in SYSTEM_ROLES]
        results = parts_of(new[:1], "tool_call_response")
        if results and (earlier := asked_by.get(results[0]["id"])) and all(turn["role"] != "assistant" for turn in new):
            before = whole[earlier.index]
            history = [message for message in before.messages if not system or message["role"] not in SYSTEM_ROLES]
            whole[step.index] = replace(
                prompt,
                messages=[*system, *history, *exchange_of(earlier).reply.messages[:1], *new],
                system_instructions=prompt.system_instructions or ([] if system else before.system_instructions),
            )
        calls = parts_of(exchange_of(step).reply.messages[:1], "tool_call")
        asked_by |= {call["id"]: step for call in calls if call["id"]}
    return whole


class ModelSteps:
    def __init__(self, steps: list[Step], placeholders: PlaceholderMatcher) -> None:
        self._placeholders = placeholders
        self._all = {step.index: step for step in steps if step.exchange}
        self.unused = dict(self._all)
        self._whole_prompts = _whole_prompts(self._all.values())
        self._retries_left: dict[int, int] = {}

    def find(self, request: ModelRequest) -> Step | None:
        """Return the earliest unused step that agrees, so that equal requests are answered in their recorded order."""
        return next((step for step in self.unused.values() if self._agrees(step, request)), None)

    def allow_retries(self, failed: Step) -> None:
        self._retries_left[failed.index] = _MAX_RETRIES

    def take_retry(self, request: ModelRequest) -> Step | None:
        """Return the failed step that this request is one more attempt at."""
        for index, retries_left in reversed(self._retries_left.items()):
            if retries_left and self._agrees(self._all[index], request):
                self._retries_left[index] -= 1
                return self._all[index]
        return None

    def nearest(self, request: ModelRequest) -> Step | None:
        def distance(step: Step) -> tuple[bool, bool, int]:
            expected, actual = self.differences(step, request)
            return bool(expected or actual), step.index not in self.unused, len(expected | actual)

        candidates = (step for step in self._all.values() if _is_same_operation(step, request))
        return min(candidates, key=distance, default=None)

    def recorded_prompt(self, step: Step, request: ModelRequest) -> Prompt:
        """Return the prompt to compare a request with. A call may have failed because it really had no history."""
        has_history = any(message["role"] == "assistant" for message in request.prompt.messages)
        return self._whole_prompts[step.index] if has_history or step.outcome == "ok" else exchange_of(step).prompt

    def differences(self, step: Step, request: ModelRequest) -> tuple[dict[str, Any], dict[str, Any]]:
        recorded, actual = self.recorded_prompt(step, request), request.prompt
        if request.is_embeddings and not recorded.messages:  # Most instrumentations leave out what was embedded.
            actual = replace(actual, messages=[])
        return self._placeholders.unexplained(*prompts.differences(recorded, actual))

    def _agrees(self, step: Step, request: ModelRequest) -> bool:
        return _is_same_operation(step, request) and not any(self.differences(step, request))


def _is_same_operation(step: Step, request: ModelRequest) -> bool:
    return (exchange_of(step).operation == "embeddings") == request.is_embeddings


def recorded_vectors(step: Step, request: ModelRequest) -> list[list[float]]:
    """Return a vector for each text of the request, or none at all."""
    vectors = exchange_of(step).reply.vectors
    is_complete = len(vectors) == len(request.prompt.messages) and all(isinstance(vector, list) for vector in vectors)
    return vectors if is_complete else []


def stand_in_vectors(request: ModelRequest) -> list[list[float]]:
    """Return meaningless vectors, which let an agent fill an index whose searches are answered from the trace."""
    size = request.prompt.parameters.get("embeddings.dimension.count") or _STAND_IN_DIMENSIONS
    seeds = (zlib.crc32(ascii(message).encode()) for message in request.prompt.messages)
    return [[math.sin(seed * dimension) for dimension in range(1, size + 1)] for seed in seeds]
