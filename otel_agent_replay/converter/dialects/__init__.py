"""One module for each way that instrumentation writes a run into spans."""
