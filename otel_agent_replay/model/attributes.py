"""The names of our span attributes. `semconv/` defines them, and `model.native` writes and reads them."""

# On every span that we record.
ROLE = "agent_replay.role"
RUN_ID = "agent_replay.run.id"  # The span id of the run's entry.
PROCESS = "agent_replay.process"
NOTES = "agent_replay.notes"
OUTCOME = "agent_replay.outcome"
FIDELITY = "agent_replay.fidelity"
FIDELITY_REASON = "agent_replay.fidelity.reason"
PROVISIONAL = "agent_replay.provisional"
CORRELATION = "agent_replay.correlation"

# On entry, prologue and process spans.
FORMAT = "agent_replay.format"
ENTRY = "agent_replay.run.entry"
ENVIRONMENT = "agent_replay.run.environment"
WAITS = "agent_replay.run.waits"
EARLIER_SETUP = "agent_replay.run.earlier_setup"
EARLIER_RUNS = "agent_replay.run.earlier_runs"
STEP_COUNT = "agent_replay.run.step_count"
NOTES_COUNT = "agent_replay.run.notes_count"
PROVENANCE = "agent_replay.run.provenance"

# On a link from a run to its process's history.
HISTORY_RELATION = "agent_replay.history.relation"

# On the entry span of a fork.
FORK_PARENT = "agent_replay.fork.parent"
FORK_CHANGES = "agent_replay.fork.changes"
FORK_STOP = "agent_replay.fork.stop"

# On steps. An entry span has an input, an output and an error too.
STEP_INDEX = "agent_replay.step.index"
STEP_KIND = "agent_replay.step.kind"
STEP_NAME = "agent_replay.step.name"
STEP_TASK = "agent_replay.step.task"
STEP_RERUNS = "agent_replay.step.reruns"
STEP_EFFECTS = "agent_replay.step.effects"
STEP_SETUP = "agent_replay.step.setup"
STEP_LIVE = "agent_replay.step.live"
STEP_LIBRARY = "agent_replay.step.library"
INPUT = "agent_replay.input"
OUTPUT = "agent_replay.output"
ERROR = "agent_replay.error"
ITEMS = "agent_replay.items"
UNFINISHED = "agent_replay.unfinished"
REQUEST_BODY = "agent_replay.request.body"
REQUEST_SENT = "agent_replay.request.sent"
RESPONSE_BODY = "agent_replay.response.body"
RESPONSE_CUTS = "agent_replay.response.cuts"

# On model steps.
PROMPT_HASH = "agent_replay.prompt_hash"
TOOLS_HASH = "agent_replay.tools_hash"
WEIGHTS_DIGEST = "agent_replay.weights_digest"
REQUEST_SETTINGS = "agent_replay.request.settings"

# The event name of a log record that says how an uncertain step ended.
RECONCILIATION = "agent_replay.reconciliation"

# Format 2 added the notes of code fingerprints, file changes and call details.
FORMAT_VERSION = 2

# A standard attribute: the seconds until the first chunk of a streamed model call.
FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
# A standard attribute. On a model call that is in no run, it names the function that `--entry` would make one.
ENTRY_CANDIDATE = "code.function.name"
