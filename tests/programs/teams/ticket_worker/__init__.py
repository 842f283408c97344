"""A queue worker that is installed as a package, and started with `python -m ticket_worker`."""
