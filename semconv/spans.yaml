# Each type of span is named after its `agent_replay.role`.
file_format: definition/2
spans:
  - type: agent_replay.entry
    kind: internal
    stability: development
    brief: The root of a run. It ends, and arrives, last.
    name:
      note: invoke_agent {name}
    attributes:
      - {ref: agent_replay.role, requirement_level: required}
      - {ref: agent_replay.run.id, requirement_level: required}
      - {ref: agent_replay.process, requirement_level: required}
      - {ref: agent_replay.step.name, requirement_level: required}
      - {ref: agent_replay.outcome, requirement_level: required}
      - {ref: agent_replay.fidelity, requirement_level: required}
      - {ref: agent_replay.format, requirement_level: required}
      - {ref: agent_replay.run.entry, requirement_level: required}
      - {ref: agent_replay.run.environment, requirement_level: required}
      - {ref: agent_replay.run.step_count, requirement_level: required}
      - {ref: agent_replay.run.notes_count, requirement_level: required}
      - {ref: agent_replay.run.provenance, requirement_level: required}
      - {ref: agent_replay.notes, requirement_level: recommended}
      - {ref: agent_replay.fidelity.reason, requirement_level: recommended}
      - {ref: agent_replay.correlation, requirement_level: recommended}
      - {ref: agent_replay.input, requirement_level: recommended}
      - {ref: agent_replay.output, requirement_level: recommended}
      - {ref: agent_replay.error, requirement_level: recommended}
      - {ref: agent_replay.items, requirement_level: recommended}
      - {ref: agent_replay.unfinished, requirement_level: recommended}
      - {ref: agent_replay.step.task, requirement_level: recommended}
      - {ref: agent_replay.run.earlier_setup, requirement_level: recommended}
      - {ref: agent_replay.run.earlier_runs, requirement_level: recommended}
      - {ref: agent_replay.fork.parent, requirement_level: recommended}
      - {ref: agent_replay.fork.changes, requirement_level: recommended}
      - {ref: agent_replay.fork.stop, requirement_level: recommended}
  - type: agent_replay.snapshot
    kind: internal
    stability: development
    brief: Stands in for the entry span of a connection that is still open, so that it can be listed and replayed.
    name:
      note: That of the entry span.
    attributes:
      - {ref: agent_replay.role, requirement_level: required}
      - {ref: agent_replay.run.id, requirement_level: required}
      - {ref: agent_replay.process, requirement_level: required}
      - {ref: agent_replay.step.name, requirement_level: required}
      - {ref: agent_replay.outcome, requirement_level: required}
      - {ref: agent_replay.fidelity, requirement_level: required}
      - {ref: agent_replay.format, requirement_level: required}
      - {ref: agent_replay.run.entry, requirement_level: required}
      - {ref: agent_replay.run.environment, requirement_level: required}
      - {ref: agent_replay.run.step_count, requirement_level: required}
      - {ref: agent_replay.run.notes_count, requirement_level: required}
      - {ref: agent_replay.run.provenance, requirement_level: required}
      - {ref: agent_replay.notes, requirement_level: recommended}
      - {ref: agent_replay.fidelity.reason, requirement_level: recommended}
      - {ref: agent_replay.correlation, requirement_level: recommended}
      - {ref: agent_replay.input, requirement_level: recommended}
      - {ref: agent_replay.unfinished, requirement_level: recommended}
      - {ref: agent_replay.step.task, requirement_level: recommended}
      - {ref: agent_replay.run.earlier_setup, requirement_level: recommended}
      - {ref: agent_replay.run.earlier_runs, requirement_level: recommended}
      - {ref: agent_replay.run.waits, requirement_level: required}
  - type: agent_replay.step
    kind: client
    stability: development
    brief: One recorded call. It also has the standard attributes of its kind, such as `gen_ai.*`.
    name:
      note: The name that the semantic conventions give a span of its kind.
    attributes:
      - {ref: agent_replay.role, requirement_level: required}
      - {ref: agent_replay.run.id, requirement_level: required}
      - {ref: agent_replay.process, requirement_level: required}
      - {ref: agent_replay.step.name, requirement_level: required}
      - {ref: agent_replay.outcome, requirement_level: required}
      - {ref: agent_replay.fidelity, requirement_level: required}
      - {ref: agent_replay.step.index, requirement_level: required}
      - {ref: agent_replay.step.kind, requirement_level: required}
      - {ref: agent_replay.input, requirement_level: required}
      - {ref: agent_replay.notes, requirement_level: recommended}
      - {ref: agent_replay.fidelity.reason, requirement_level: recommended}
      - {ref: agent_replay.provisional, requirement_level: recommended}
      - {ref: agent_replay.correlation, requirement_level: recommended}
      - {ref: agent_replay.output, requirement_level: recommended}
      - {ref: agent_replay.error, requirement_level: recommended}
      - {ref: agent_replay.items, requirement_level: recommended}
      - {ref: agent_replay.unfinished, requirement_level: recommended}
      - {ref: agent_replay.step.task, requirement_level: recommended}
      - {ref: agent_replay.step.reruns, requirement_level: recommended}
      - {ref: agent_replay.step.effects, requirement_level: recommended}
      - {ref: agent_replay.step.setup, requirement_level: recommended}
      - {ref: agent_replay.step.library, requirement_level: recommended}
      - {ref: agent_replay.request.body, requirement_level: recommended}
      - {ref: agent_replay.request.sent, requirement_level: recommended}
      - {ref: agent_replay.response.body, requirement_level: recommended}
      - {ref: agent_replay.response.cuts, requirement_level: recommended}
      - {ref: agent_replay.prompt_hash, requirement_level: recommended}
      - {ref: agent_replay.tools_hash, requirement_level: recommended}
      - {ref: agent_replay.weights_digest, requirement_level: recommended}
  - type: agent_replay.prologue
    kind: internal
    stability: development
    brief: What a process did before its first run. Each of its runs links to this span.
    name:
      note: prologue
    attributes:
      - {ref: agent_replay.role, requirement_level: required}
      - {ref: agent_replay.run.id, requirement_level: required}
      - {ref: agent_replay.process, requirement_level: required}
      - {ref: agent_replay.step.name, requirement_level: required}
      - {ref: agent_replay.outcome, requirement_level: required}
      - {ref: agent_replay.fidelity, requirement_level: required}
      - {ref: agent_replay.format, requirement_level: required}
      - {ref: agent_replay.run.entry, requirement_level: required}
      - {ref: agent_replay.run.environment, requirement_level: required}
      - {ref: agent_replay.run.step_count, requirement_level: required}
      - {ref: agent_replay.run.notes_count, requirement_level: required}
      - {ref: agent_replay.run.provenance, requirement_level: required}
      - {ref: agent_replay.input, requirement_level: required}
      - {ref: agent_replay.notes, requirement_level: recommended}
      - {ref: agent_replay.fidelity.reason, requirement_level: recommended}
      - {ref: agent_replay.correlation, requirement_level: recommended}
  - type: agent_replay.process
    kind: internal
    stability: development
    brief: A command that only hosted runs. It links to them if there are few.
    name:
      note: The command's name.
    attributes:
      - {ref: agent_replay.role, requirement_level: required}
      - {ref: agent_replay.run.id, requirement_level: required}
      - {ref: agent_replay.process, requirement_level: required}
      - {ref: agent_replay.step.name, requirement_level: required}
      - {ref: agent_replay.outcome, requirement_level: required}
      - {ref: agent_replay.fidelity, requirement_level: required}
      - {ref: agent_replay.format, requirement_level: required}
      - {ref: agent_replay.run.entry, requirement_level: required}
      - {ref: agent_replay.run.environment, requirement_level: required}
      - {ref: agent_replay.run.step_count, requirement_level: required}
      - {ref: agent_replay.run.notes_count, requirement_level: required}
      - {ref: agent_replay.run.provenance, requirement_level: required}
      - {ref: agent_replay.notes, requirement_level: recommended}
      - {ref: agent_replay.fidelity.reason, requirement_level: recommended}
      - {ref: agent_replay.correlation, requirement_level: recommended}
      - {ref: agent_replay.output, requirement_level: recommended}
      - {ref: agent_replay.error, requirement_level: recommended}
  - type: agent_replay.history
    kind: internal
    stability: development
    brief: >-
      A read, with the attributes of a step, or a request, with those of an entry. It belongs to no run, and is stored
      because a later run links to it.
    name:
      note: The name of the step or of the request.
    attributes:
      - {ref: agent_replay.role, requirement_level: required}
      - {ref: agent_replay.run.id, requirement_level: required}
      - {ref: agent_replay.process, requirement_level: required}
      - {ref: agent_replay.step.name, requirement_level: required}
      - {ref: agent_replay.step.kind, requirement_level: required}
      - {ref: agent_replay.outcome, requirement_level: required}
      - {ref: agent_replay.fidelity, requirement_level: required}
      - {ref: agent_replay.input, requirement_level: required}
      - {ref: agent_replay.output, requirement_level: recommended}
      - {ref: agent_replay.items, requirement_level: recommended}
      - {ref: agent_replay.unfinished, requirement_level: recommended}
      - {ref: agent_replay.request.body, requirement_level: recommended}
      - {ref: agent_replay.response.body, requirement_level: recommended}
      - {ref: agent_replay.response.cuts, requirement_level: recommended}
      - {ref: agent_replay.step.task, requirement_level: recommended}
      - {ref: agent_replay.fidelity.reason, requirement_level: recommended}
      - {ref: agent_replay.correlation, requirement_level: recommended}
      - {ref: agent_replay.notes, requirement_level: recommended}
      - {ref: agent_replay.format, requirement_level: recommended}
      - {ref: agent_replay.run.entry, requirement_level: recommended}
      - {ref: agent_replay.run.environment, requirement_level: recommended}
      - {ref: agent_replay.run.step_count, requirement_level: recommended}
      - {ref: agent_replay.run.notes_count, requirement_level: recommended}
      - {ref: agent_replay.run.provenance, requirement_level: recommended}
      - {ref: agent_replay.run.earlier_setup, requirement_level: recommended}
      - {ref: agent_replay.run.earlier_runs, requirement_level: recommended}
  - type: agent_replay.notes
    kind: internal
    stability: development
    brief: A span that only carries notes.
    name:
      note: notes
    attributes:
      - {ref: agent_replay.role, requirement_level: required}
      - {ref: agent_replay.run.id, requirement_level: required}
      - {ref: agent_replay.notes, requirement_level: required}
