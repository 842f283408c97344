"""Generates, validates and updates replay scripts. It also exports the vocabulary in which they are written."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from otel_agent_replay.analysis import transcript
from otel_agent_replay.codegen import attachments, transcript_writer, writer
from otel_agent_replay.codegen.bodies import Each, Last, Split, Stream
from otel_agent_replay.codegen.builder import BaseBuilder, Error, Object, ScriptBuilder, Typed
from otel_agent_replay.codegen.literals import Invocation, Name, source
from otel_agent_replay.codegen.transcript_builder import (
    Model,
    Text,
    TranscriptBuilder,
    assistant,
    call,
    instructions,
    response,
    system,
    tool,
    user,
)
from otel_agent_replay.engine.blockers import replay_blockers
from otel_agent_replay.model.errors import IncompleteError, OtrError
from otel_agent_replay.model.history import History, HistoryChoice
from otel_agent_replay.model.report import Report
from otel_agent_replay.model.run import Run
from otel_agent_replay.project import secure_files
from otel_agent_replay.redact import runs as run_redaction
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.service import history, repository
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.selection import RunFilter, RunId

if TYPE_CHECKING:  # Generating a script needs no runner.
    from otel_agent_replay.service.replays import ForkOptions, Replayer, ReplayInput

__all__ = [
    "BaseBuilder", "Each", "Error", "Last", "Model", "Object", "ScriptBuilder", "Split", "Stream", "Text",
    "TranscriptBuilder", "Typed", "assistant", "call", "instructions", "response", "system", "tool", "user",
]  # fmt: skip

_EARLIER_RUN = "# An earlier run of the process. It is replayed first for what it leaves in memory, and is not judged."
_FOOTER = """

def test_replay():
    {name}.check()


if __name__ == "__main__":
    {name}.main()
"""


@dataclass(slots=True)
class RenderedScript:
    text: str
    # Binary content, by file name.
    attachments: dict[str, bytes]
    # The commands that it starts on the word of a received run.
    received_commands: list[list[str]]


def generate(
    context: Context,
    selection: RunId | RunFilter,
    *,
    trust: bool = False,
    redact: Sequence[str] = (),
    earlier: HistoryChoice = "auto",
) -> RenderedScript:
    """Return the script of one stored run, or of a conversation. `redact` holds the values of `--redact`."""
    redactor = Redactor(context.policy.stricter(list(redact))) if redact else None
    reader = repository.open_store(context)
    run_ids = repository.find_runs(reader, selection)
    context.audit("script", trace_ids=[trace_id for trace_id, _ in run_ids])
    runs = [repository.read(reader, *ids) for ids in run_ids]
    histories = [history.load(reader, run, earlier) for run in runs]
    conversation = selection.conversation if isinstance(selection, RunFilter) else None
    if redactor:
        run_redaction.redact(redactor, [*runs, *(run for each in histories for run in each.runs)])
        conversation = redactor.value(conversation)
    return render(runs, conversation, histories, trust=trust)


def render(
    runs: list[Run], conversation: str | None = None, histories: Sequence[History | None] = (), *, trust: bool = False
) -> RenderedScript:
    """Write runs as one script. A received run is marked as such, and so needs consent, unless `trust` is true."""
    files = attachments.Attachments()
    imports: set[str] = set()

    def body_of(run: Run) -> str:
        if blockers := replay_blockers(run):
            reasons = "; ".join(blocker.reason for blocker in blockers)
            raise IncompleteError(f"No script can replay run {run.trace_id}: {reasons}")
        marked = replace(run, trusted=run.trusted or trust)
        try:
            if run.entry:
                body = writer.ScriptWriter(marked, run.entry, files).text()
            else:
                body = transcript_writer.TranscriptWriter(marked, transcript.plan(marked), files).text()
        except RecursionError:
            raise OtrError(f"Run {run.trace_id} has a value that is nested too deeply for a script.") from None
        helpers = writer.HELPERS if run.entry else transcript_writer.HELPERS
        imports.update(name for name in helpers if re.search(rf"(?<![\w.]){name}\(", body))
        return body

    # By their ids, the variable and the statements of each earlier run, which several runs may share.
    earlier: dict[tuple[str, str], tuple[str, str]] = {}

    def variable_of(run: Run) -> Name:
        if (key := (run.trace_id, f"{run.span_id}{run.started_at}")) not in earlier:
            name = f"earlier_{len(earlier) + 1}"
            earlier[key] = name, f"{_EARLIER_RUN}\n{body_of(run)}\n{name} = run"
        return Name(earlier[key][0])

    bodies = list(map(body_of, runs))
    for position, before in enumerate(histories):
        if before and (before.runs or before.count):
            after = Invocation("run.after", list(map(variable_of, before.runs)), {"of": before.count})
            bodies[position] += f"\n{source(after)}"
    if conversation is not None:
        imports.add("Conversation")
        bodies = [f"# Run {number} of {len(runs)}\n{body}\nruns.add(run)" for number, body in enumerate(bodies, 1)]
        bodies.insert(0, source(Invocation("Conversation", [conversation]), prefix="runs = "))
    header = writer.HEAD if runs[0].entry else transcript_writer.HEAD
    header += f"\nfrom otel_agent_replay.script import {', '.join(sorted(imports))}"
    footer = _FOOTER.format(name="run" if conversation is None else "runs")
    received_commands = [run.entry.command for run in runs if run.entry and not run.trusted]
    return RenderedScript(
        "\n\n".join([header, *(text for _, text in earlier.values()), *bodies]) + f"\n{footer}",
        files.files,
        received_commands,
    )


def save(script: RenderedScript, file: Path) -> Path | None:
    """Write a script. Returns the directory of its attachments, if it has any."""
    directory = attachments.directory_of(file)
    try:
        secure_files.write(file, script.text.encode())
        for name, content in script.attachments.items():
            directory.mkdir(mode=0o700, exist_ok=True)
            secure_files.write(directory / name, content)
    except OSError as error:
        raise OtrError(f"Cannot write {error.filename}: {error.strerror}. Give -o another file.") from None
    return directory if script.attachments else None


def to_zip(script: RenderedScript, file: Path) -> bytes:
    """Return an archive of what `save` would write."""
    import zipfile

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(file.name, script.text)
        for name, content in script.attachments.items():
            archive.writestr(str(attachments.directory_of(file) / name), content)
    return buffer.getvalue()


def update(
    replayer: "Replayer",
    file: Path,
    replay_inputs: "list[ReplayInput]",
    conversation: str | None,
    fork: "ForkOptions",
    on_fork: Callable[[Report], None],
    *,
    from_divergence: bool,
) -> tuple[list[Report], str | None]:
    """Rewrite a script from forks of its runs. Returns the reports and, if a fork failed and nothing changed, why.

    With `from_divergence`, each fork goes live where a replay first diverges, and a run that passes stays as it is.
    """
    runs: list[Run] = []
    reports: list[Report] = []
    for replay_input in replay_inputs:
        options = fork
        if from_divergence:
            report = replayer.replay(replay_input, quiet=True)
            if not report.exit_status and not (fork.edits or fork.stubs):
                runs.append(replay_input.run)
                reports.append(report)
                continue
            if steps := [divergence.step for divergence in report.divergences if divergence.step]:
                options = replace(fork, live_from=min(steps))
            else:  # Only the result differs, so no model needs to be asked.
                options = replace(fork, live_from=None, model=None, base_url=None)
        report = replayer.replay(replay_input, options)
        reports.append(report)
        on_fork(report)
        if report.verdict != "forked":
            report.verdict = "incomplete"
            return reports, "the fork did not run to its end"
        runs.append(repository.load(replayer.context, RunId(report.fork_trace_id)))
        if _failed_model_calls(runs[-1]) > _failed_model_calls(replay_input.run):
            report.verdict = "incomplete"
            return reports, "a live model's call failed"
    if any(report.fork_trace_id for report in reports):
        save(render(runs, conversation, [each.history for each in replay_inputs]), file)
    return reports, None


def _failed_model_calls(run: Run) -> int:
    return sum(step.kind == "model" and step.outcome != "ok" for step in run.steps)
