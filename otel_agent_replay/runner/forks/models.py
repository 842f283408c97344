"""A fork's live model calls, by default to the same model version that answered in the recording."""

import json
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from otel_agent_replay import providers
from otel_agent_replay.diff.messages import messages_of
from otel_agent_replay.model import charges
from otel_agent_replay.model.charges import Charge
from otel_agent_replay.model.errors import UNREADABLE, OtrError
from otel_agent_replay.model.messages import Exchange, Prompt, Reply
from otel_agent_replay.model.run import Http, ResponseHead, Run, SentRequest
from otel_agent_replay.model.text import truncate
from otel_agent_replay.providers import aws_events, openai_chat, requests, responses, settings, wire
from otel_agent_replay.providers import exchange as exchanges
from otel_agent_replay.providers.requests import models, repairs
from otel_agent_replay.redact import credentials
from otel_agent_replay.runner import http_client
from otel_agent_replay.runner.forks import endpoints, keys, reasoning
from otel_agent_replay.runner.forks.edits import Rewrite
from otel_agent_replay.runner.forks.endpoints import Endpoint
from otel_agent_replay.runner.forks.options import ForkOptions

# These belong to the agent's connection, or to its signature of the body.
_UNFORWARDED_HEADERS = """host content-length content-encoding accept-encoding connection transfer-encoding expect
x-amz-date x-amz-content-sha256 x-amz-security-token""".split()
_NO_SUCH_MODEL = re.compile(
    rb"model.{0,80}(not.found|not exist|deprecated|retired|decommissioned|identifier is invalid|end of its life)"
    rb"|invalid model|on-demand throughput",
    re.I,
)


class LiveFailure(Exception):
    """The fork cannot continue. Any other provider error is passed to the agent to handle."""


class LiveModels:
    def __init__(self, run: Run, fork_options: ForkOptions, rewrites: list[Rewrite]) -> None:
        self.warnings: list[str] = []
        self.charges: list[Charge] = []
        self._fork_options, self._rewrites = fork_options, rewrites
        recorded = {step.index: exchange for step in run.steps if step.is_chat and (exchange := exchanges.read(step))}
        if not recorded:
            raise OtrError("This run asked no model, so nothing in it can go live.")
        # The version that answered, by the requested model name.
        self._versions = {chat.prompt.model: chat.reply.model for chat in recorded.values() if chat.reply.model}
        self._recorded = recorded
        # Otherwise the agent's history is all as the provider gave it, and a fault in it is the agent's own.
        self._may_lack_signatures = bool(fork_options.model or fork_options.edits) or run.entry is None
        self._signed_replies = reasoning.SignedReplies()
        self._keys = keys.recorded(run)
        model_steps = (step for step in run.steps if step.kind == "model" and not step.exchange)
        urls = {step.index: step.http.request["url"] for step in model_steps}
        self.recorded_origins = [] if fork_options.base_url else sorted(set(map(keys.origin, urls.values())))
        # A transcript's fork goes to the providers that the trace names.
        usual = {}
        for index, chat in recorded.items():
            if not self._is_other_vendor(chat):
                self._signed_replies.add(chat.reply.messages)
            with suppress(OtrError):  # The agent's code may know where the provider is.
                usual[index] = self._endpoint_for(chat).base_url
        self.provider_origins = [] if fork_options.base_url else sorted(set(map(keys.origin, usual.values())))
        live_steps = [index for index in recorded if index >= (fork_options.live_from or 0)] or [max(recorded)]
        for url, provider in {
            urls.get(index) or usual.get(index): recorded[index].provider for index in live_steps
        }.items():
            if url and not fork_options.base_url:
                self._key_headers(url, provider, b"")  # Raises now, before the fork starts, if the key is not set.

    def describe_origin(self, origin: str) -> str:
        """Return a server's origin, with the credentials that the recording sent there."""
        used = self._keys.get(origin)
        return f"{origin} ({', '.join(key.variable for key in used)})" if used else origin

    def ask(self, url: str, headers: dict[str, str], body: bytes, step: int | None) -> Http:
        """Make the agent's call live, in place of the recorded `step`."""
        call = Http({"method": "POST", "url": url, "headers": headers}, body)
        if (exchange := exchanges.parse(call)) is None:
            raise LiveFailure(f"{url} is not a model API's URL, so it cannot go live")
        api = providers.identify("POST", url) or ""
        if "conversation.id" in exchange.prompt.parameters or api == "mistral_conversations":
            raise LiveFailure("the call would change a conversation that the provider stores, so it cannot go live")
        url = re.sub(rf"(?<=[?&])[^=&]+={credentials.PLACEHOLDER}[^&]*&?", "", url.partition("#")[0]).rstrip("?&")
        base_url, request = self._fork_options.base_url, exchanges.request_body(call)
        if not base_url and self.recorded_origins and keys.origin(url) not in self.recorded_origins:
            raise LiveFailure(f"the agent asks {keys.origin(url)}, which the recording never did, so no key goes there")
        requested, model = exchange.prompt.model, None
        if exchange.operation != "embeddings":
            request, model = self._rewritten(request, step), self._fork_options.model
            if model and (endpoint := endpoints.for_other_model(url, exchange.provider, model, base_url)):
                return self._ask_translated(call, api, request, endpoint, step)
        live_url = endpoints.rebased(url, base_url, requested) if base_url else url
        if live_url is None:
            raise LiveFailure(f"the agent asks {url}, whose path no SDK makes from a base URL")
        if exchange.operation != "embeddings" and endpoints.takes_versions(url, live_url):
            model = model or self._recorded_version(requested, step)
        if openai_chat.deployment(url):  # The URL's deployment overrides the body's model.
            request["model"] = requested
        if model and model != requested:
            request, live_url = self._with_model(model, request, live_url)
        if exchange.operation != "embeddings":
            self._repair(api, request, model, requested, step)
        forwarded = {
            name: value
            for name, value in headers.items()
            if name not in _UNFORWARDED_HEADERS and credentials.PLACEHOLDER not in value
        }
        live = self._post(live_url, forwarded, request, model or requested, requested, step)
        return replace(call, response=live.response, chunks=live.chunks, sent=live.sent)

    def ask_prompt(self, recorded: Exchange, prompt: Prompt, step: int | None) -> Exchange:
        """Make a transcript's call live. `recorded` is the exchange whose provider and API it uses."""
        if "request.previous_response.id" in prompt.parameters:
            raise OtrError("The provider kept this conversation's history. Give the agent's command after `--`.")
        endpoint, requested = self._endpoint_for(recorded), prompt.model
        version = self._recorded_version(requested, step) or recorded.reply.model
        name = endpoints.without_provider(requested, endpoint.provider) or version
        if not (model := self._fork_options.model or (version if endpoint.takes_versions else None) or name):
            raise OtrError("The trace does not say which model was asked. Give --model.")
        prompt = replace(prompt, system_instructions=[], messages=self._rewritten(messages_of(prompt), step))
        live = self._post_prompt(endpoint, replace(recorded, prompt=prompt), model, step)
        exchange = exchanges.parse(live)
        if exchange is None or exchange.reply.error or not exchange.reply.messages:
            assert live.response is not None
            text = truncate(b"".join(live.chunks).decode(errors="replace"), 300)
            raise LiveFailure(f"the model answered {live.response['status']}: {text}")
        api = {"request.api": "responses"} if endpoint.api == "openai_responses" else {}
        exchange.prompt.parameters |= settings.read(exchanges.request_body(live)) | api
        return replace(exchange, provider=endpoint.provider)

    def _ask_translated(
        self, call: Http, api: str, request: dict[str, Any], endpoint: Endpoint, step: int | None
    ) -> Http:
        """Ask a model that has another API than the agent's, and write its reply in the agent's."""
        url, model = call.request["url"], self._fork_options.model or ""
        prompt = providers.load(api).read_prompt(request, url)
        if prompt.parameters.keys() & {"request.previous_response.id", "prompt.name"}:
            raise LiveFailure("part of the prompt is stored at the recorded provider, so no other can be asked")
        prompt.parameters |= settings.read(request)
        live = self._post_prompt(endpoint, Exchange("chat", "", prompt, Reply()), model, step)
        assert live.response is not None
        exchange, status = exchanges.parse(live), live.response["status"]
        if status < 400 and exchange and exchange.reply.messages:
            reply = replace(exchange.reply, model=exchange.reply.model or model)
        else:
            reply = Reply(error=str(max(status, 500) if status < 400 else status))
        text = truncate(b"".join(live.chunks).decode(errors="replace"), 300)
        head, chunks = responses.respond(url, request, reply, text)
        # The new run holds the call in the agent's API, since its response is in that.
        request, url = self._with_model(model, request, url)
        return replace(call, response=head, chunks=chunks, sent=SentRequest(url=url, body=json.dumps(request)))

    def _post_prompt(self, endpoint: Endpoint, source: Exchange, model: str, step: int | None) -> Http:
        """Write `source`'s prompt as a request to `model`, and send it."""
        prompt, requested = source.prompt, source.prompt.model
        messages = reasoning.for_other_vendor(prompt.messages) if self._is_other_vendor(source) else prompt.messages
        prompt = replace(prompt, model=model, messages=self._signed_replies.restore(messages))
        try:
            request, omitted = requests.write(endpoint.api, endpoint.provider, prompt)
        except UNREADABLE as error:
            raise LiveFailure(f"the prompt is malformed, so it cannot be sent: {error!r}") from None
        self._warn_of_omitted(omitted)
        self._repair(endpoint.api, request, model, requested, step)
        live = self._post(endpoint.url(model), endpoint.headers, request, model, requested, step, endpoint.provider)
        if exchange := exchanges.parse(live):
            self._signed_replies.add(exchange.reply.messages)
        return live

    def _post(
        self,
        url: str,
        headers: dict[str, str],
        request: dict[str, Any],
        model: str | None,
        requested: str | None,
        step: int | None,
        provider: str = "",
    ) -> Http:
        """Send a request for `model`, where the agent or the trace asks for `requested`."""
        sent = SentRequest(url=url, body=json.dumps(request))
        call = Http({"method": "POST", "url": url, "headers": {}}, sent["body"].encode(), sent=sent)
        try:
            api = providers.load(providers.identify("POST", url) or "openai_chat")
            key = self._key_headers(url, provider or exchanges.provider_at(url, api), call.body)
            if (budget := self._fork_options.budget) and not budget.spend():
                raise LiveFailure("the fork has used up its budget of live calls")
            response = http_client.post(url, headers | key, call.body)
        except (ConnectionError, OtrError) as error:
            raise LiveFailure(str(error)) from None
        if response.status >= 300:  # An error may quote the key.
            response = response._replace(body=keys.without_secrets(response.body, key))
        self._check_response(response, url, model, requested)
        pairs = [pair for pair in response.headers if pair[0].lower() not in ("transfer-encoding", "content-length")]
        pairs.append(("content-length", str(len(response.body))))
        redacted = credentials.redact_response_headers(pairs)
        call.response = ResponseHead(status=response.status, reason=response.reason, headers=redacted)
        call.chunks = _split(response.body, wire.header(pairs, "content-type"))
        if exchange := exchanges.parse(call):
            self.charges.append(charges.for_exchange(exchange, urlsplit(url).hostname, time.time_ns()))
        if exchange and exchange.operation != "embeddings":
            self._compare_versions(requested, step, exchange.reply.model, url)
        return call

    def _endpoint_for(self, recorded: Exchange) -> Endpoint:
        return endpoints.for_trace(recorded, self._fork_options.model, self._fork_options.base_url)

    def _key_headers(self, url: str, provider: str, body: bytes) -> dict[str, str]:
        origin = keys.origin(url)
        error = "" if self._fork_options.base_url else f"A live fork needs a key for {credentials.redact_url(origin)}"
        return keys.headers(url, provider, self._keys.get(origin, ()), body=body, if_unset=error)

    def _rewritten(self, request: Any, step: int | None) -> Any:
        for rewrite in self._rewrites:
            request = rewrite.applied_to(request) if step is None or step >= rewrite.step else request
        return request

    def _with_model(self, model: str, request: dict[str, Any], url: str) -> tuple[dict[str, Any], str]:
        new_url = endpoints.with_model(url, model)
        if new_url is None and self._fork_options.model and ("agent_id" in request or "contents" in request):
            raise LiveFailure("the call names an agent or an endpoint and no model, so --model cannot apply")
        is_in_body = "model" in request or (new_url is None and self._fork_options.model)
        return request | {"model": model} if is_in_body else request, new_url or url

    def _is_other_vendor(self, recorded: Exchange) -> bool:
        model, names = self._fork_options.model, (recorded.prompt.model, recorded.reply.model)
        return bool(model) and models.family(model) not in [models.family(name) for name in names if name]

    def _repair(
        self, api: str, request: dict[str, Any], model: str | None, requested: str | None, step: int | None
    ) -> None:
        with suppress(*UNREADABLE):  # The provider will say what is wrong with such a request.
            if model and model not in (requested, self._recorded_version(requested, step)):
                self._warn_of_omitted(repairs.for_model(api, request, model))
            if self._may_lack_signatures:
                self._warn_of_omitted(repairs.for_history(api, request, model or requested or ""))

    def _recorded_version(self, model: str | None, step: int | None) -> str | None:
        recorded = self._recorded.get(step or 0)
        same = recorded.reply.model if recorded and recorded.prompt.model in (model, None) else None
        return same or self._versions.get(model)

    def _compare_versions(self, model: str | None, step: int | None, live_version: str | None, url: str) -> None:
        recorded = self._recorded_version(model, step)
        if live_version and recorded and live_version != recorded:
            self._warn(f"{live_version} answered, where {recorded} did in the recording.")
        elif not recorded and not self._fork_options.model and "/converse" not in url:  # There, an id is a version.
            self._warn(
                f"the recording does not say which version of {model} answered, so it was asked for by that name."
            )

    def _warn_of_omitted(self, omitted: Iterable[str]) -> None:
        for description in omitted:
            self._warn(f"a live call was sent without {description}.")

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _check_response(self, response: http_client.Response, url: str, model: str | None, alias: str | None) -> None:
        body = " ".join(response.body[:2000].decode(errors="replace").split())
        detail = f"{credentials.redact_url(url)} answered {response.status}: {truncate(body, 300)}"
        # Some servers answer under a name, such as NAME@main, that they do not accept in a request.
        is_pinned = bool(alias) and model != alias and not self._fork_options.model
        blames_model = _NO_SUCH_MODEL.search(response.body) or (is_pinned and str(model) in body)
        if response.status in (404, 410) or (response.status in (400, 422) and blames_model):
            remedy = f"Name another, as with --model {alias}" if is_pinned else "Name another with --model"
            raise LiveFailure(f"{model} is retired, or is not served there. {remedy}. {detail}")
        if response.status in (401, 403) or 300 <= response.status < 400:
            raise LiveFailure(f"the call was refused. Check the key and the address. {detail}")
        if response.status >= 400:
            self.warnings.append(f"a live call failed. {detail}")


def _split(body: bytes, content_type: str) -> list[bytes]:
    if aws_events.CONTENT_TYPE in content_type:
        return aws_events.split(body)
    return wire.split_events(body) if "text/event-stream" in content_type else [body]
