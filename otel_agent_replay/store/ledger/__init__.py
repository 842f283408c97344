"""Signed, hash-chained lists of what was done to the store. A file is part of the store once a ledger lists it."""
