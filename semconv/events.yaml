file_format: definition/2
events:
  - name: agent_replay.reconciliation
    stability: development
    brief: >-
      What an operator found out about an uncertain step. The record has that step's trace id and span id, and its
      body is JSON with `by`, `why`, and either `result` or `error`.
