"""An agent's project as a git repository, to which an edit can be applied."""

import os
import shutil

from tests.support.node import PACKAGES
from tests.support.preloading import quicken_imports
from tests.support.project import Project


class Checkout(Project):
    def __init__(self, folder, server):
        super().__init__(folder, server)
        self.command = server.scenario.command
        self.env |= {"OPENAI_API_KEY": "made-up-model-key-4821", "SERVICE_TOKEN": "made-up-service-token-7395"}
        self.env["ADMIN_TOKEN"] = "made-up-admin-token-1648"
        self.env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    @classmethod
    def create(cls, folder, server):
        """Everything is tracked but data/, which holds the agent's input and output."""
        shutil.copytree(server.scenario.source, folder, ignore=shutil.ignore_patterns("__pycache__"))
        if server.scenario.is_node:
            (folder.parent / "node_modules").symlink_to(PACKAGES)
        else:
            quicken_imports(folder / "main.py")
        checkout = cls(folder, server)
        checkout.write(".gitignore", "data/\n.otr/\n__pycache__/\n*.log\n")
        checkout.run("git", "init", "--quiet")
        checkout.commit("Add the agent")
        return checkout

    def commit(self, message):
        self.run("git", "add", "--all")
        self.run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--message", message)

    def apply(self, edit):
        for name, change in edit.files.items():
            if isinstance(change, str):
                self.write(name, change)
            else:
                for old, new in change:
                    self.edit(name, old, new)
        if edit.commit:
            self.commit(edit.name)

    def files(self):
        """Leaves out .git, whose index even `git status` rewrites."""
        return {path: content for path, content in super().files().items() if ".git" not in path.parts}
