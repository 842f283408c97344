"""`--redact`, for the commands whose output is handed on."""

import click

from otel_agent_replay.redact.policy import Policy
from otel_agent_replay.redact.redactor import Redactor

redact_option = click.option(
    "--redact",
    "redactor",
    multiple=True,
    is_flag=False,
    flag_value="personal",
    metavar="[WHAT]",
    callback=lambda _context, _option, words: Redactor(Policy.here().stricter(list(words))) if words else None,
    help="Hide more than the store does: email, phone, card, iban, all four (the default), or a TOML file's rules.",
)
