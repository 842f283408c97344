"""What to tell the author of a query that DuckDB could not bind."""

import re
from collections.abc import Sequence

import duckdb


def names_to_use(cursor: duckdb.DuckDBPyConnection, sql: str, error: duckdb.Error, views: Sequence[str]) -> str:
    """One line: after a wrong column, the columns of the views that the query reads, and otherwise the views."""
    read = re.findall(r'\b(?:from|join|pivot|summarize)\s+"?(\w+)', sql.lower())
    known = [view for view in dict.fromkeys(read) if view in views]
    if known and isinstance(error, duckdb.BinderException) and "column" in str(error).lower():
        return " ".join(f"The columns of {view} are {', '.join(cursor.table(view).columns)}." for view in known)
    return f"The views are {', '.join(views)}. `describe runs` lists a view's columns."
