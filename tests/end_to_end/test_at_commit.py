"""`--at-commit`. `project.replay` holds each replay to changing no file, in `.git` either."""

import sys

from tests.support.repositories import commit, git


def test_the_recorded_commit_replays_whatever_the_checkout_holds(project):
    project.agent("import prompts\nprint(ask(prompts.QUESTION))")
    project.write("prompts.py", "QUESTION = 'first'")
    recorded = commit(project)
    output = project.record().stdout
    project.script(name="../replay_test.py")
    project.edit("prompts.py", "first", "second")
    commit(project)
    project.write(".git/hooks/post-checkout", "#!/bin/sh\ntouch hooked")
    (project.folder / ".git/hooks/post-checkout").chmod(0o755)

    assert f"commit: {recorded}\n" in project.otr("show", "--last").stdout
    assert "add: --at-commit" in project.replay(status=1).stderr
    (project.folder / "agent.py").unlink()
    for replayed in project.replay("--at-commit"), project.replay_script("--at-commit", name="../replay_test.py"):
        assert (replayed.stdout, replayed.report["verdict"], replayed.report["changed"]) == (output, "identical", {})


def test_todays_code_does_not_pass_for_the_commits(project):
    project.agent("import prompts\nprint(ask(prompts.QUESTION))")
    (link := project.folder.parent / "link").symlink_to(project.folder / "src")
    project.env["PYTHONPATH"] = str(link)
    project.write("src/prompts.py", "QUESTION = 'first'")
    commit(project)
    project.record()

    assert "src/prompts.py was loaded from your checkout" in project.replay("--at-commit", status=3).stderr


def test_a_commit_that_is_unknown_or_absent_is_explained(project):
    project.agent("print(ask('first'))")
    project.record()
    assert "names no commit" in project.replay("--at-commit", status=3).stderr

    recorded = commit(project)
    project.record()
    (project.folder / ".git").rename(project.folder.parent / "moved")
    assert f"git fetch origin {recorded}" in project.replay("--at-commit", status=2).stderr


def test_git_bisect_finds_the_commit_that_broke_a_script(project):
    project.agent("print(ask('first'))")
    good = commit(project)
    project.record()
    project.script(name="../replay_test.py")
    project.write("notes.md", "Harmless.")
    commit(project)
    project.edit("agent.py", "first", "second")
    culprit = commit(project)
    commit(project)

    git(project, "bisect", "start", "HEAD", good)
    found = git(project, "bisect", "run", sys.executable, "../replay_test.py")

    assert f"{culprit} is the first bad commit" in found
