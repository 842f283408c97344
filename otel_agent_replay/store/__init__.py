"""Parquet files, the ledgers that list them, and SQL views over both. `docs/store.md` describes the format."""
