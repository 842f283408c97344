"""Replays a run without its code: `planning` finds how each request was made, and `playing` makes them again."""

from otel_agent_replay.launcher.transcript.planning import plan
from otel_agent_replay.launcher.transcript.playing import lacks, replay

__all__ = ["lacks", "plan", "replay"]
