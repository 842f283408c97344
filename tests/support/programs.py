"""System programs that some tests need."""

import os
import shutil

import pytest


def need(program, why, path=None):
    """The program's path. Without it a user's test is skipped, and CI's fails."""
    if found := shutil.which(program, path=path):
        return found
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    return stop(f"{program} is not installed; it is needed for {why}")
