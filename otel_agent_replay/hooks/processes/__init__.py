"""Commands that the agent starts."""

ON_IMPORT: tuple[tuple[str, str], ...] = ()
