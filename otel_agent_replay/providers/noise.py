"""The parts of a request that change from one run to the next, and say nothing of what is asked."""

import re
from functools import lru_cache

_NOISY_HEADER = re.compile(
    r"accept-encoding|connection|content-length|content-md5|date|expect|host|keep-alive|te|transfer-encoding"
    r"|baggage|b3|newrelic|priority|traceparent|tracestate|x-goog-api-client"
    r"|(x-stainless|x-amzn?|amz-sdk|x-b3|x-datadog|x-ms|sentry|sec|proxy|langsmith)-.*"
    r"|.*(user-agent|idempotency|nonce|signature|timestamp|trace|telemetry|-sdk|-(client|lib|library)-version).*"
    r"|.*(request|correlation|invocation|session|call|run)-id"
)
# These say what is asked, though their families are noise.
_MEANINGFUL_HEADERS = ("x-amz-target", "x-amz-copy-source")
_USUAL_VALUES = {"accept": ("*/*", "application/json"), "content-type": ("application/json",)}
NOISY_PARAMETER = re.compile(r"x-(amz|goog)-(date|expires)|oauth_(nonce|timestamp)|nonce|_", re.IGNORECASE)


@lru_cache(maxsize=1024)
def _is_noise(name: str) -> bool:
    return name not in _MEANINGFUL_HEADERS and bool(_NOISY_HEADER.fullmatch(name))


def meaningful_headers(headers: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in headers.items()
        if not _is_noise(name) and value.partition("; charset")[0] not in _USUAL_VALUES.get(name, ())
    }
