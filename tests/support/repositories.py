"""Git, for a project under test."""

_IDENTITY = "-c", "user.name=Test", "-c", "user.email=test@example.com"


def git(project, *words, **options):
    return project.run("git", *_IDENTITY, *words, **options).stdout.strip()


def commit(project):
    """Commits every file, in a new repository if there is none, and returns the commit's id."""
    git(project, "init")
    git(project, "add", "--all")
    git(project, "commit", "--allow-empty", "--message", "Change")
    return git(project, "rev-parse", "HEAD")
