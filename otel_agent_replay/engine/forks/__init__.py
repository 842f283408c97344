"""The answers that a fork gives to calls that were never recorded: acknowledgements of writes, and stubs."""
