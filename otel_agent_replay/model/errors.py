"""Errors that are shown to the user. Each message names the cause and the remedy."""

# What parsing a value of an unexpected shape raises.
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class OtrError(Exception):
    """Wrong usage or bad input."""

    exit_status = 2


class NoConsent(OtrError):
    """A received run would start a program or send a key, and the user has not allowed it."""


class RemoteError(OtrError):
    """A remote store did not answer a read. Code that tolerates a damaged run must not take this for one."""


class ReplayFailed(AssertionError):
    """A script's failing verdict, raised as a test failure."""


class IncompleteError(OtrError):
    """The recording cannot support what was asked."""

    exit_status = 3
