# It refers to no attribute of another registry, so it has no dependency and can be checked offline.
name: agent_replay
description: What a span needs beyond the OpenTelemetry GenAI conventions for a run to be replayed exactly.
schema_url: https://otel-agent-replay.invalid/schemas/0.1.0
