"""Starts the bridge: `record SPOOL LISTENER [PROXY]`, or `replay COMMAND...` inside a replay's sandbox."""

import asyncio
import socket
import sys
from pathlib import Path

match sys.argv[1:]:
    case ["record", spool, *descriptors]:
        from otel_agent_replay.bridge import recording

        asyncio.run(recording.serve(Path(spool), *(socket.socket(fileno=int(number)) for number in descriptors)))
    case ["replay", *command]:
        from otel_agent_replay.bridge import replaying

        sys.exit(asyncio.run(replaying.run(command)))
    case _:
        sys.exit(__doc__)
