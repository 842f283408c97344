"""AWS's Signature Version 4 for calls to Bedrock. botocore finds the credentials, if it is installed."""

import os
import re
from functools import lru_cache
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote, urlsplit

from otel_agent_replay.model.errors import OtrError

CREDENTIALS = "AWS credentials" + ("" if find_spec("botocore") else " (which need botocore installed)")
_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
HOSTS = (
    rf"bedrock-runtime(-fips)?\.{_REGION}\.amazonaws\.com|bedrock-(mantle|runtime(-fips)?)\.{_REGION}\.api\.aws"
    rf"|vpce-[\w-]+\.bedrock-runtime(-fips)?\.{_REGION}\.vpce\.amazonaws\.com"
)
_DEFAULT_REGION = "us-east-1"


def region(address: str) -> str | None:
    """Return the region that a URL's host or a model's ARN names, or else the configured one."""
    if named := re.search(rf"\.({_REGION})\.(?:amazonaws|api|vpce)\.|:bedrock:({_REGION}):", unquote(address)):
        return named[1] or named[2]
    if not (configured := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")) and find_spec(
        "botocore"
    ):
        from botocore.exceptions import BotoCoreError

        try:
            configured = _session().get_config_variable("region")
        except BotoCoreError as error:
            raise OtrError(f"AWS's settings cannot be read: {error}") from None
    return configured


def signature_headers(url: str, body: bytes) -> dict[str, str]:
    """Return the headers that sign a POST, or an empty dict if there are no credentials."""
    if not find_spec("botocore"):
        return {}
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError

    service = "bedrock-mantle" if urlsplit(url).netloc.startswith("bedrock-mantle.") else "bedrock"
    request = AWSRequest("POST", url, data=body)
    try:
        if (credentials := _session().get_credentials()) is None:
            return {}
        SigV4Auth(credentials.get_frozen_credentials(), service, region(url) or _DEFAULT_REGION).add_auth(request)
    except (BotoCoreError, ClientError) as error:
        raise OtrError(f"AWS credentials cannot be loaded: {error}") from None
    return {name.lower(): value for name, value in request.headers.items()}


def _session() -> Any:
    return _session_for(frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))


@lru_cache(maxsize=1)
def _session_for(variables: frozenset[tuple[str, str]]) -> Any:
    """Return a session that lasts while the variables do, so that a role is not assumed again for each call."""
    from botocore.session import Session

    return Session()
