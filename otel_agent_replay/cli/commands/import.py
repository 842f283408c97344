import sys

import click

from otel_agent_replay.cli.options import store_option
from otel_agent_replay.cli.terminal import join_first, new_progress, print_message
from otel_agent_replay.model.errors import OtrError
from otel_agent_replay.model.text import counted, printable
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.transfer import ImportJob

_MAX_SKIPPED_NAMES = 5


@click.command("import")
@click.argument("paths", metavar="FILE_OR_DIRECTORY...", nargs=-1, required=True)
@store_option
def command(paths: tuple[str, ...], context: Context) -> None:
    """Load traces and logs from files and directories, or from standard input as `-`.

    Reads OTLP as protobuf, JSON or JSON Lines, the Collector's file exporter, the Python SDK's console
    exporters, lists of spans, and the exports of Langfuse, LangSmith, MLflow, Phoenix, Logfire, CloudWatch, Jaeger,
    Tempo and Zipkin, each plain or in gzip or zstd. Importing is idempotent.
    """
    with new_progress() as progress:
        task = progress.add_task("Importing", total=None)

        def show_compaction() -> None:
            progress.remove_task(task)
            progress.add_task("Merging files", total=None)

        job = ImportJob(
            # The console prints above the bar, if there is one.
            report_error=lambda message: progress.console.out(f"otr: {printable(message)}", highlight=False),
            track=lambda stream, total: progress.wrap_file(stream, total, task_id=task) if total else stream,
        )
        job.run(context, paths, show_compaction)
    if job.skipped:
        print_message(f"Skipped what is not telemetry: {join_first(job.skipped, _MAX_SKIPPED_NAMES)}.")
    job.require_telemetry()
    if job.file_count:
        records = f"{counted(job.span_count, 'span')} and {counted(job.log_count, 'log record')}"
        print_message(f"Imported {records} from {counted(job.file_count, 'file')} into {context.store_name}.")
    if counts := job.run_counts:
        calls = f"{counted(counts['model_calls'], 'model call')} and {counted(counts['tool_calls'], 'tool call')}"
        unread = f"{counted(counts['unread_spans'], 'span')} not understood"
        if counts["unread_spans"]:
            unread += f": see `otr show --trace-id {counts['most_unread_trace_id']}`"
        print_message(f"Found {counted(counts['runs'], 'run')}, with {calls}; {unread}.")
        if job.span_count and not counts["runs"]:
            print_message(
                "No span shows a model call, a tool, a retrieval or a failed agent. Check that the agent's SDK is "
                'instrumented, and that the export has the spans\' attributes. To see what came: otr sql "from spans"'
            )
    if job.erased_count:
        records = counted(job.erased_count, "record")
        print_message(f"Left out {records} of those, which `otr erase` has removed from this store.")
    if job.has_errors:
        sys.exit(OtrError.exit_status)
