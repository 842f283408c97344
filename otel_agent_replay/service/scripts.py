"""Generates and saves replay scripts. It also exports the vocabulary in which they are written."""

import codecs
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

from otel_agent_replay.analysis import transcript
from otel_agent_replay.codegen import attachments, bookkeeping, transcript_writer, writer
from otel_agent_replay.codegen.bodies import Each, Last, Split, Stream
from otel_agent_replay.codegen.builder import BaseBuilder, Error, Object, Typed
from otel_agent_replay.codegen.literals import Invocation, source
from otel_agent_replay.codegen.statements import ScriptBuilder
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
from otel_agent_replay.model.run import Run
from otel_agent_replay.project import paths, secure_files
from otel_agent_replay.redact import runs as run_redaction
from otel_agent_replay.redact.redactor import Redactor
from otel_agent_replay.runner import shared_state
from otel_agent_replay.service import history, repository
from otel_agent_replay.service.context import Context
from otel_agent_replay.service.selection import RunFilter, RunId
from otel_agent_replay.store.reader import StoreReader

__all__ = [
    "BaseBuilder", "Each", "Error", "Last", "Model", "Object", "ScriptBuilder", "Split", "Stream", "Text",
    "TranscriptBuilder", "Typed", "assistant", "call", "instructions", "response", "system", "tool", "user",
]  # fmt: skip

_FOOTER = """

def test_replay():
    {name}.check()


if __name__ == "__main__":
    {name}.main()
"""


@dataclass(slots=True)
class RenderedScript:
    text: str
    # The files of the directory beside it, by name.
    attachments: dict[str, bytes]
    # The commands that it starts on the word of a received run.
    received_commands: list[list[str]]


class Redaction:
    """What `--redact` removes from a script. Its values are kept there, so that an update removes the same."""

    def __init__(self, context: Context, values: Sequence[str], directories: Sequence[Path] = ()) -> None:
        """A file of rules is looked for in the working directory, and then in `directories`."""

        def located(value: str) -> str:
            paths = (directory / value for directory in (context.directory, *directories))
            return str(next((path for path in paths if path.is_file()), value)) if value.endswith(".toml") else value

        self._values = list(values)
        self.redactor = Redactor(context.policy.stricter(list(map(located, values)))) if values else None

    def apply(self, runs: list[Run], histories: Sequence[History | None]) -> None:
        """Redact the runs and their histories in place."""
        if self.redactor:
            run_redaction.redact(self.redactor, [*runs, *(run for each in histories if each for run in each.runs)])
        for run in runs:
            run.redacted_with = self._values


def generate(
    context: Context,
    selection: RunId | RunFilter,
    *,
    trust: bool = False,
    redact: Sequence[str] = (),
    earlier: HistoryChoice = "auto",
) -> RenderedScript:
    """Return the script of one stored run, or of a conversation. `redact` holds the values of `--redact`."""
    redaction = Redaction(context, redact)
    reader = repository.open_store(context, selection)
    run_ids = repository.find_runs(reader, selection)
    context.audit("script", trace_ids=[trace_id for trace_id, _ in run_ids])
    runs = [repository.read(reader, *ids) for ids in run_ids]
    conversation = selection.conversation if isinstance(selection, RunFilter) else None
    return render_stored(reader, runs, conversation, redaction, earlier, context.directory, trust=trust)


def render_stored(
    reader: StoreReader,
    runs: list[Run],
    conversation: str | None,
    redaction: Redaction,
    earlier: HistoryChoice,
    directory: Path,
    *,
    trust: bool,
) -> RenderedScript:
    """Write runs as one script, with their history from the store. `directory` may be in their project."""
    histories = [history.load(reader, run, earlier) for run in runs]
    for run, before in zip(runs, histories, strict=True):
        if before.count_beyond(before.runs) > 0:
            before.sharing_digest = shared_state.digest_of_uncommitted(run, paths.find_root(directory))
    redaction.apply(runs, histories)
    if redaction.redactor:
        conversation = redaction.redactor.value(conversation)
    return render(runs, conversation, histories, trust=trust)


def render(
    runs: list[Run],
    conversation: str | None = None,
    histories: Sequence[History | None] = (),
    *,
    trust: bool = False,
    embeds_bookkeeping: bool = False,
) -> RenderedScript:
    """Write runs as one script. A received run is marked as such, and so needs consent, unless `trust` is true.

    `embeds_bookkeeping` is for a download, which is simpler as one file.
    """
    files = attachments.Attachments()
    imports: set[str] = set()

    # By its content, the file of each earlier run, which several runs may share.
    earlier_files: dict[bytes, str] = {}

    def file_of(earlier: Run) -> str:
        _require_replayable(earlier)
        content = bookkeeping.dump(writer.as_bookkeeping(earlier))
        name = earlier_files.setdefault(content, f"earlier-{len(earlier_files) + 1}.json")
        files.files[name] = content
        return name

    def body_of(run: Run, history: History, bookkeeping_name: str) -> str:
        _require_replayable(run)
        marked = replace(run, trusted=trust or all(each.trusted for each in (run, *history.runs)))
        if run.entry:
            script_writer = writer.ScriptWriter(marked, files, "" if embeds_bookkeeping else bookkeeping_name)
            body, kept = script_writer.text(), script_writer.bookkeeping
            if history.runs or history.count:
                kept["history"] = {"runs": list(map(file_of, history.runs)), "of": history.count}
                kept["history"] |= {"sharing": history.sharing_digest} if history.sharing_digest else {}
            if embeds_bookkeeping:
                body += "\n\n" + source(Invocation("run.bookkeeping", [kept]))
            else:
                files.files[bookkeeping_name] = bookkeeping.dump(kept)
        else:
            body = transcript_writer.TranscriptWriter(marked, transcript.plan(marked), files).text()
        helpers = writer.HELPERS if run.entry else transcript_writer.HELPERS
        imports.update(name for name in helpers if re.search(rf"(?<![\w.]){name}\(", body))
        return body

    bodies = []
    for number, (run, before) in enumerate(zip_longest(runs, histories), 1):
        try:
            bodies.append(body_of(run, before or History(), "run.json" if len(runs) == 1 else f"run-{number}.json"))
        except RecursionError:
            raise OtrError(f"Run {run.trace_id} has a value that is nested too deeply for a script.") from None
    if conversation is not None:
        imports.add("Conversation")
        bodies = [f"# Run {number} of {len(runs)}\n{body}\nruns.add(run)" for number, body in enumerate(bodies, 1)]
        bodies.insert(0, source(Invocation("Conversation", [conversation]), prefix="runs = "))
    header = writer.HEAD if runs[0].entry else transcript_writer.HEAD
    header += f"\nfrom otel_agent_replay.script import {', '.join(sorted(imports))}"
    footer = _FOOTER.format(name="run" if conversation is None else "runs")
    received_commands = [run.entry.command for run in runs if run.entry and not run.trusted]
    return RenderedScript("\n\n".join([header, *bodies]) + f"\n{footer}", files.files, received_commands)


def _require_replayable(run: Run) -> None:
    if blockers := replay_blockers(run):
        reasons = "; ".join(blocker.reason for blocker in blockers)
        raise IncompleteError(f"No script can replay run {run.trace_id}: {reasons}")


def save(script: RenderedScript, file: Path) -> Path | None:
    """Write a script. Returns the directory of its attachments, if it has any."""
    directory = attachments.directory_of(file)
    try:
        if file.is_dir():
            raise OtrError(f"{file} is a directory. Give -o a file, or choose the runs with --where.")
        if script.attachments:
            directory.mkdir(mode=0o700, exist_ok=True)
        for name, content in script.attachments.items():
            if not _has_content(directory / name, content):
                secure_files.write(directory / name, content)
        secure_files.write(file, script.text.encode())
        for path in directory.glob("*"):  # An earlier version's content may have been redacted since.
            is_used = path.name in script.attachments or path.name in script.text
            if attachments.is_generated(path.name) and not is_used:
                path.unlink()
    except OSError as error:
        raise OtrError(f"Cannot write {error.filename}: {error.strerror}. Give -o another file.") from None
    return directory if script.attachments else None


def is_saved(script: RenderedScript, file: Path, *, allow_missing: bool = False) -> bool:
    """Return whether the files hold what `save` would write."""
    contents = {attachments.directory_of(file) / name: content for name, content in script.attachments.items()}
    contents[file] = script.text.encode()
    return all(_has_content(path, contents[path]) or (allow_missing and not path.exists()) for path in contents)


def _has_content(path: Path, content: bytes) -> bool:
    """Line ends and a byte-order mark, which git or an editor may have added, do not count."""
    try:
        saved = path.read_bytes()
    except OSError:
        return False
    return content in (saved, saved.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))


def to_zip(script: RenderedScript, file: Path) -> bytes:
    """Return an archive of what `save` would write."""
    import zipfile

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(file.name, script.text)
        for name, content in script.attachments.items():
            archive.writestr(str(attachments.directory_of(file) / name), content)
    return buffer.getvalue()
