"""The program that runs a command under Landlock and seccomp, and stays as its parent.

Landlock denies writes on its own. What it cannot express, or only in recent kernels, seccomp passes to this process
to decide. It starts twice for each replay, so it imports nothing slow: not `typing`, `enum`, `socket` or `json`.
"""

# Given in place of Landlock's version where bubblewrap has already confined the files and mounted the overlays.
IN_BUBBLEWRAP = 0
