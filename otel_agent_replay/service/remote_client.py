"""The HTTP client of a remote store, which is the store of an `otr ui`."""

import ipaddress
import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import requests

from otel_agent_replay.ingest.spools.exporters import custom_ca_file
from otel_agent_replay.model.batching import batch_by_size
from otel_agent_replay.model.errors import OtrError, RemoteError
from otel_agent_replay.model.text import one_line, printable, truncate
from otel_agent_replay.redact import credentials

PATH = "/api/store"
# Our queries name the store's internal columns, so both sides must be of one version.
VERSION_HEADER = "Otr-Version"
VERSION = version("otel-agent-replay")
LENGTH_HEADER = "Otr-Length"

_URL = re.compile(r"(?ai)(https?)://(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d{1,5})?(?:/[\w.~%/-]*)?")
_CONNECT_SECONDS = 10
# A query may wait for a worker, and then run for as long again.
_ANSWER_SECONDS = 90
_TRACE_IDS_PER_REQUEST = 10_000


class RemoteClient:
    """One use of a server. The token goes only to the URL's host, and unencrypted only to loopback."""

    def __init__(self, url: str) -> None:
        if not (match := _URL.fullmatch(url)):
            raise OtrError("Give --store the address of an `otr ui`, as https://HOST:PORT, and the token in OTR_TOKEN.")
        self.url, self._is_https = url, match[1].lower() == "https"
        self._is_loopback = _is_loopback(match[2] or match[3])
        if not (self._is_https or self._is_loopback):
            raise OtrError(
                f"{url} is plain HTTP, which would show your token and the runs to the network. "
                "Use https://, or a tunnel to localhost."
            )
        self._token = os.environ.get("OTR_TOKEN", "").strip()
        if not re.fullmatch("[ -~]*", self._token):
            raise OtrError("OTR_TOKEN has a line break or a character that is not ASCII. Set it to the token alone.")
        self._session_id = secrets.token_hex(8)

    def query(self, query: str, params: object, result_format: str) -> bytes:
        return self.request("query", query=query, params=params, result_format=result_format)

    def audit(self, action: str, trace_ids: Iterable[str]) -> None:
        """Tell the server what its runs are read for. It audits the queries themselves in any case."""
        for batch in list(batch_by_size(((trace_id, 1) for trace_id in trace_ids), _TRACE_IDS_PER_REQUEST)) or [[]]:
            self.request("audit", action=action, trace_ids=batch)

    def request(self, operation: str, **arguments: Any) -> bytes:
        """Return the whole answer, or raise `RemoteError`."""
        try:
            response = self._post({"operation": operation, "session": self._session_id, **arguments})
        except TypeError:
            raise OtrError("A remote store takes only JSON values as a query's parameters. Cast a string.") from None
        except OSError as error:
            raise RemoteError(self._explain_failure(error)) from None
        if refusal := self._explain_refusal(response):
            raise RemoteError(refusal)
        return response.content

    def _post(self, body: dict[str, Any]) -> requests.Response:
        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if self._token:
                request.headers["Authorization"] = f"Bearer {self._token}"
            return request

        with requests.Session() as session:
            session.trust_env = not self._is_loopback  # So a proxy gets only a TLS tunnel.
            return session.post(
                self.url + PATH,
                json=body,
                headers={VERSION_HEADER: VERSION, "Accept-Encoding": "identity"},
                auth=authorize,  # A header would give way to ~/.netrc.
                verify=(self._is_https and custom_ca_file()) or True,
                timeout=(_CONNECT_SECONDS, _ANSWER_SECONDS),
                allow_redirects=False,
            )

    def _explain_failure(self, error: OSError) -> str:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(cause)
        if reason := next(filter(None, (getattr(cause, "verify_message", None) for cause in causes)), None):
            return (
                f"The certificate of {self.url} is not trusted: {reason}. "
                "If a private CA issued it, name that CA's file in OTR_TLS_CA."
            )
        if isinstance(error, requests.Timeout):
            return f"{self.url} did not answer in time. Check the address, and try again."
        is_reset = any(isinstance(cause, ConnectionResetError | BrokenPipeError) for cause in causes)
        if is_reset or isinstance(error, requests.exceptions.ChunkedEncodingError):
            return self._explain_cut()
        reason = one_line(getattr(causes[-1], "strerror", None) or str(causes[-1]))
        return f"Cannot reach {self.url}: {truncate(reason, 300)}. Check the address, and that `otr ui` runs there."

    def _explain_cut(self) -> str:
        return f"The connection to {self.url} was cut before the answer was complete. Try again."

    def _explain_refusal(self, response: requests.Response) -> str | None:
        status, server_version = response.status_code, response.headers.get(VERSION_HEADER)
        if response.is_redirect:
            target = one_line(credentials.redact_url(response.headers["location"]))
            return (
                f"{self.url} answered with a redirect to {target}, which is not followed with your token. "
                "Give --store the server's own address."
            )
        if server_version is None:
            return (
                f"{self.url} answered {status}, and not as `otr ui` {VERSION} does. It may be an older version, a "
                "proxy, or the port of `otr serve`. Check the address and the server's version."
            )
        if server_version != VERSION:
            return f"{self.url} runs otr {one_line(server_version)}, and this is {VERSION}. Install the same version."
        if status == 401:
            problem = "does not know the token in OTR_TOKEN. It may be revoked" if self._token else "needs a token"
            return f"{self.url} {problem}. Set OTR_TOKEN to one from `otr token create NAME --role read`."
        if status != 200:
            return printable(truncate(response.content.decode(errors="replace"), 4000))
        # A proxy may drop Content-Length, and then only the end of the connection ends the body.
        return None if response.headers.get(LENGTH_HEADER) == str(len(response.content)) else self._explain_cut()


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"
