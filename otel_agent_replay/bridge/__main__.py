"""Starts the bridge: `record SPOOL DESCRIPTOR`, or `replay COMMAND...` inside a replay's sandbox."""

import asyncio
import socket
import sys
from pathlib import Path

match sys.argv[1:]:
    case ["record", spool, descriptor]:
        from otel_agent_replay.bridge import recording

        asyncio.run(recording.serve(Path(spool), socket.socket(fileno=int(descriptor))))
    case ["replay", *command]:
        from otel_agent_replay.bridge import replaying

        sys.exit(asyncio.run(replaying.run(command)))
    case _:
        sys.exit(__doc__)
