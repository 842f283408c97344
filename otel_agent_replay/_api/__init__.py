"""The functions and classes that the package offers at its top level."""
