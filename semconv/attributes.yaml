file_format: definition/2
attributes:
  - key: agent_replay.role
    type:
      members:
        - id: entry
          value: entry
          stability: development
          brief: The root of a run.
        - id: step
          value: step
          stability: development
          brief: One recorded call.
        - id: snapshot
          value: snapshot
          stability: development
          brief: Stands for the entry span of a run that is still open, such as a WebSocket connection.
        - id: prologue
          value: prologue
          stability: development
          brief: Marks the part of the command's trace that precedes a process's first run.
        - id: notes
          value: notes
          stability: development
          brief: Carries buffered notes when there is no step span to attach them to.
        - id: process
          value: process
          stability: development
          brief: A command that only hosted runs, such as a service.
        - id: history
          value: history
          stability: development
          brief: A read, or the root of a request, that is stored only because a later run may depend on it.
    stability: development
    brief: The span's role in its run.
  - key: agent_replay.run.id
    type: string
    stability: development
    brief: The span id of the run's entry, in hex. One trace may contain several runs.
    examples: ['e5ea1ec09a5de138']
  - key: agent_replay.process
    type: int
    stability: development
    brief: The id of the process that created the span.
    examples: [4242]
  - key: agent_replay.notes
    type: string
    stability: development
    brief: >-
      JSON. Reads, printed text, file changes, fingerprints of code and the order of results, each as [number, process
      id, span id of its step or run, task, source, site, value].
      Any span of a run may carry any of that run's notes, and `number` orders them.
    examples: ['[[1,4242,"e5ea1ec09a5de138","","time.time","main",1798231626.4]]']
  - key: agent_replay.outcome
    type:
      members:
        - id: ok
          value: ok
          stability: development
          brief: It ended normally.
        - id: error
          value: error
          stability: development
          brief: It raised, ended with a failing status, or got a response that reports a failure.
        - id: cancelled
          value: cancelled
          stability: development
          brief: The agent cancelled it, or was interrupted.
        - id: uncertain
          value: uncertain
          stability: development
          brief: It started, and no end was recorded.
    stability: development
    brief: How the step or the run ended.
  - key: agent_replay.fidelity
    type:
      members:
        - id: exact
          value: exact
          stability: development
          brief: Recorded in full by this package.
        - id: rebuilt
          value: rebuilt
          stability: development
          brief: Reconstructed from another instrumentation's attributes.
        - id: redacted
          value: redacted
          stability: development
          brief: A secret or personal data was replaced by a placeholder. The receiver sets this on any record.
        - id: missing
          value: missing
          stability: development
          brief: Part of it was not recorded.
    stability: development
    brief: How faithfully this span can be replayed.
  - key: agent_replay.fidelity.reason
    type: string
    stability: development
    brief: Why the fidelity is not `exact`.
    examples: ['the spool was full']
  - key: agent_replay.provisional
    type: boolean
    stability: development
    brief: Its run is open, and its opaque words are withheld. A later span replaces it.
  - key: agent_replay.correlation
    type: string
    stability: development
    brief: JSON. The ids passed to `otr.correlate`, or found in a framework.
    examples: ['{"conversation_id":"ticket-42"}']
  - key: agent_replay.format
    type: int
    stability: development
    brief: The version of this format. A reader rejects a version newer than it supports.
    examples: [2]
  - key: agent_replay.run.entry
    type: string
    stability: development
    brief: >-
      JSON. How the run starts: its kind (command, function, request or job), and for a command its arguments, its
      directory relative to the project root, its named tools and its hash seed. A function's or a request's entry span links to
      its prologue, which has the command.
    examples: ['{"kind":"command","command":["python","agent.py"],"folder":"."}']
  - key: agent_replay.run.environment
    type: string
    stability: development
    brief: >-
      JSON. The environment variables that the command's processes had read by the end of the run, null where unset, with
      placeholders for credentials.
    examples: ['{"REGION":"eu-west","OPENAI_API_KEY":"otr-redacted-OPENAI_API_KEY-mrqtbggsksmdpmmhpnqmpq"}']
  - key: agent_replay.run.waits
    type: string
    stability: development
    brief: >-
      JSON. On a snapshot, the steps that are waiting for a WebSocket's next message: each one's index, span id,
      parent span id and task.
    examples: ['[[7,"00f067aa0ba902b7","53995c3f42cd8ad8",""]]']
  - key: agent_replay.run.earlier_setup
    type: string
    stability: development
    brief: >-
      JSON. Setup calls that the service had made by the end of the run, each as [kind, name, input, output,
      items]. A replay of this run alone may have to make them itself.
    examples: ['[["db","CONNECT",{"database":"shop"},null,[]]]']
  - key: agent_replay.run.earlier_runs
    type: int
    stability: development
    brief: How many runs the process had started before this one.
    examples: [2]
  - key: agent_replay.history.relation
    type: string
    stability: development
    brief: >-
      On a link from a run to its process's history. `read` is a call whose answer it may have found in a cache, `turn` a
      run whose message it sent again, and `conversation` any other request with its conversation or session id.
    examples: ['read']
  - key: agent_replay.run.step_count
    type: int
    stability: development
    brief: The number of steps that had started, for detecting lost spans.
    examples: [7]
  - key: agent_replay.run.notes_count
    type: int
    stability: development
    brief: The number of spans with the role `notes` that the run has sent, for detecting lost spans.
    examples: [0]
  - key: agent_replay.run.provenance
    type: string
    stability: development
    brief: >-
      JSON. The commit, whether the tree was dirty, the versions of Python and the SDKs, the workflow version and
      the digests of weights.
    examples: ['{"commit":"9c77f35","dirty":false,"packages":{"openai":"3.76.1"}}']
  - key: agent_replay.step.index
    type: int
    stability: development
    brief: The step's number in its run, from 1, in order of start.
    examples: [1]
  - key: agent_replay.step.kind
    type:
      members:
        - id: model
          value: model
          stability: development
          brief: A call to a model API that this package parses.
        - id: tool
          value: tool
          stability: development
          brief: A call of a tool.
        - id: retrieval
          value: retrieval
          stability: development
          brief: A search for documents.
        - id: http
          value: http
          stability: development
          brief: Any other HTTP request.
        - id: db
          value: db
          stability: development
          brief: A database statement.
        - id: process
          value: process
          stability: development
          brief: A command, or a call to one that is running.
        - id: human
          value: human
          stability: development
          brief: Human input.
        - id: agent
          value: agent
          stability: development
          brief: A sub-agent.
        - id: state
          value: state
          stability: development
          brief: A snapshot of a value.
        - id: decision
          value: decision
          stability: development
          brief: A policy's decision.
    stability: development
    brief: The kind of call.
  - key: agent_replay.step.name
    type: string
    stability: development
    brief: The name of the step, or of the run.
    examples: ['issue_refund']
  - key: agent_replay.step.task
    type: string
    stability: development
    brief: >-
      The thread, task or job that made the step, named by its submitter and a counter. It begins with `@` in a child
      process.
    examples: ['main#2']
  - key: agent_replay.step.reruns
    type: boolean
    stability: development
    brief: The body runs in every replay.
  - key: agent_replay.step.effects
    type: boolean
    stability: development
    brief: The tool is marked as having side effects.
  - key: agent_replay.step.setup
    type: boolean
    stability: development
    brief: The step is a connection or a handshake, which a replay may perform at any point, any number of times.
  - key: agent_replay.step.live
    type: boolean
    stability: development
    brief: In a fork of a transcript, the model call was really made. Its other calls were replayed, and cost nothing.
  - key: agent_replay.step.library
    type: string
    stability: development
    brief: The package that made a database call for its own purposes, such as a framework's session store.
    examples: [agents]
  - key: agent_replay.input
    type: string
    stability: development
    brief: >-
      Typed JSON. The call: a function's arguments, or a request's method, URL and headers. On a prologue, the
      processes and the last note that belong to it.
    examples: ['{"order_id":"A-1001"}']
  - key: agent_replay.output
    type: string
    stability: development
    brief: >-
      Typed JSON. The result: a function's return value, a response's status and headers, or a command's exit status.
    examples: ['{"exit_status":0}']
  - key: agent_replay.error
    type: string
    stability: development
    brief: Typed JSON. The exception that ended the step or the run.
    examples: ['{"$type":"error","class":"builtins:KeyError","value":["total"]}']
  - key: agent_replay.items
    type: string
    stability: development
    brief: Typed JSON. The items streamed after the result, such as a generator's items.
    examples: ['["first page","second page"]']
  - key: agent_replay.unfinished
    type:
      members:
        - id: sending
          value: sending
          stability: development
          brief: While the request was being sent.
        - id: waiting
          value: waiting
          stability: development
          brief: While waiting for the response.
        - id: reading
          value: reading
          stability: development
          brief: While reading the response, before its last chunk.
    stability: development
    brief: The phase in which the step was interrupted. With the outcome `ok`, the agent left the rest unread.
  - key: agent_replay.request.body
    type: any
    stability: development
    brief: Bytes. An HTTP request's body, exactly as sent, except for redaction.
  - key: agent_replay.request.sent
    type: string
    stability: development
    brief: JSON. In a fork, the request sent to the live model, if it differs from the agent's request.
    examples: ['{"model":"gpt-4o-mini-2024-07-18","messages":[]}']
  - key: agent_replay.response.body
    type: any
    stability: development
    brief: Bytes. An HTTP response's body, exactly as received, and still compressed if it was.
  - key: agent_replay.response.cuts
    type: string
    stability: development
    brief: JSON. The length of each chunk in which the response's body arrived.
    examples: ['[212,198]']
  - key: agent_replay.prompt_hash
    type: string
    stability: development
    brief: A digest of the system prompt's text. It is the same across runs and APIs.
    examples: ['9f86d081884c7d65']
  - key: agent_replay.tools_hash
    type: string
    stability: development
    brief: A digest of the tool definitions, independent of their order.
    examples: ['2c26b46b68ffc68f']
  - key: agent_replay.weights_digest
    type: string
    stability: development
    brief: The digest of a self-hosted model's weights, from the settings.
    examples: ['sha256:abc123']
  - key: agent_replay.request.settings
    type: string
    stability: development
    brief: In a transcript's fork, the call's settings that the GenAI conventions do not name, as a JSON object.
    examples: ['{"request.tool_choice":"required"}']
  - key: agent_replay.fork.parent
    type: string
    stability: development
    brief: The trace id of the run that this one was forked from.
    examples: ['4bf92f3577b34da6a3ce929d0e0e4736']
  - key: agent_replay.fork.changes
    type: string
    stability: development
    brief: JSON. The options that the fork was created with.
    examples: ['["--live-from 6"]']
  - key: agent_replay.fork.stop
    type: string
    stability: development
    brief: JSON. Why a fork did not run to its end, and the request that had no answer.
    examples: ['{"reason":"the request was never recorded"}']
