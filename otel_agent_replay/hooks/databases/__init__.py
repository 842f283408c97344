"""Database drivers."""

ON_IMPORT: tuple[tuple[str, str], ...] = ()
