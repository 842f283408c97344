import sys
from pathlib import Path
from typing import Any

import click

from otel_agent_replay.cli.options import (
    history_option,
    output_option,
    redact_option,
    run_options,
    select_run,
    store_option,
)
from otel_agent_replay.cli.terminal import print_message
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.history import HistoryChoice
from otel_agent_replay.model.text import counted
from otel_agent_replay.service import transfer
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.outputs import STDOUT, open_output

_FORMAT_BY_SUFFIX = {
    **dict.fromkeys((".pb", ".binpb", ".bin", ".proto", ".protobuf"), "protobuf"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
}


@click.command("export")
@run_options
@output_option
@click.option(
    "--format",
    "file_format",
    type=click.Choice(transfer.EXPORT_FORMATS),
    help="Default: by FILE's suffix (.pb, .jsonl), or else json.",
)
@click.option("--evidence", is_flag=True, help="Add a proof, for `otr verify --evidence`. JSON only.")
@history_option
@redact_option
@store_option
def command(
    output: Path,
    file_format: str | None,
    evidence: bool,
    history: HistoryChoice,
    redact: tuple[str, ...],
    context: Context,
    **selection: Any,
) -> None:
    """Write a run as OTLP, with all the spans and log records that its replay needs.

    `otr import` reads the file into another store.
    """
    file_format = file_format or _FORMAT_BY_SUFFIX.get(output.suffix.lower(), "json")
    if file_format == "protobuf" and output == STDOUT and sys.stdout.isatty():
        raise OtrError("Protobuf is binary. Add -o FILE, or send it into a pipe.")
    run_id = select_run(selection)
    content, spans, logs = transfer.export_run(
        context, run_id, file_format, with_evidence=evidence, redact=redact, earlier=history
    )
    with open_output(output) as file:
        file.write(content)
    if output != STDOUT:
        print_message(f"Wrote {counted(spans, 'span')} and {counted(logs, 'log record')} to {output}.")
    if logs and file_format != "jsonl":
        print_message(
            "`otr import` reads it all, but other tools will skip the log records. For those, use --format jsonl."
        )
