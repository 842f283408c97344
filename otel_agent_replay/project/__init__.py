"""The agent's surroundings: its folder, its settings, and the versions of what it runs."""
