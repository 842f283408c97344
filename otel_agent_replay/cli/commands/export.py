"""`otr export`"""

import sys
from pathlib import Path

import click

from otel_agent_replay.cli.options import chosen_trace, run_options, store_option
from otel_agent_replay.cli.outputs import STDOUT, output_option, writing
from otel_agent_replay.cli.sharing import redact_option
from otel_agent_replay.cli.terminal import counted, say
from otel_agent_replay.core.errors import OtrError
from otel_agent_replay.launcher import stored
from otel_agent_replay.redact import otlp
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.store import audit, exporting
from otel_agent_replay.store.proof import evidence

_BY_SUFFIX = {
    **dict.fromkeys((".pb", ".binpb", ".bin", ".proto", ".protobuf"), "protobuf"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
}


@click.command("export")
@run_options
@output_option
@click.option(
    "--format",
    "form",
    type=click.Choice(list(exporting.FORMATS)),
    help="Default: by FILE's suffix (.pb, .jsonl), or else json.",
)
@click.option("--evidence", "with_proof", is_flag=True, help="Add a proof, for `otr verify --evidence`. JSON only.")
@redact_option
@store_option
def command(
    trace_id: str | None,
    last: bool,
    span_id: str | None,
    output: Path,
    form: str | None,
    with_proof: bool,
    redactor: Redactor | None,
    store: Path,
) -> None:
    """Write a run as OTLP, with all the spans and log records that its replay needs.

    `otr import` reads the file into another store.
    """
    form = form or _BY_SUFFIX.get(output.suffix.lower(), "json")
    if form == "protobuf" and output == STDOUT and sys.stdout.isatty():
        raise OtrError("Protobuf is binary. Add -o FILE, or send it into a pipe.")
    if with_proof and form != "json":
        raise OtrError("Evidence is JSON. Give -o a name such as run.json, and no other --format.")
    if with_proof and redactor:
        raise OtrError("Evidence is the run as it was stored, so it cannot be redacted. Drop --redact or --evidence.")
    chosen = chosen_trace(trace_id, last)
    reader = stored.open_store(store)
    traces = stored.trace_ids_of(reader, chosen, span_id)
    audit.record(store, "export", trace_ids=traces)
    spans, logs = reader.rows("spans", traces), reader.rows("logs", traces)
    requests = exporting.trace_request(spans), exporting.logs_request(logs)
    if redactor:
        for request in requests * 2:  # What a later record gives away may stand in an earlier one too.
            otlp.redact(redactor, request)
    if with_proof:
        proof = evidence.gather(store, traces, {"spans": spans, "logs": logs})
        content = exporting.as_json(*requests, {evidence.MEMBER: proof})
    else:
        content = exporting.FORMATS[form](*requests)
    with writing(output) as file:
        file.write(content)
    if output != STDOUT:
        say(f"Wrote {counted(len(spans), 'span')} and {counted(len(logs), 'log record')} to {output}.")
    if logs and form != "jsonl":
        say("`otr import` reads it all, but other tools will skip the log records. For those, use --format jsonl.")
