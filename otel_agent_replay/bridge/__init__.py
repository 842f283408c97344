"""The bridge: a process that holds the recorder or the player for an agent that is not written in Python."""
