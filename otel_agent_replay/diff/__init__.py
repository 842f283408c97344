"""Compares two calls, or two results."""
