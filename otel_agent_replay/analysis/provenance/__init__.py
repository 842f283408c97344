"""A run's provenance graph: `links` joins calls, steps and prompts, and `origins` follows a value along them."""
