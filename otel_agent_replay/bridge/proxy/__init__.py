"""The recording proxy, for an agent that is neither Python nor Node."""
