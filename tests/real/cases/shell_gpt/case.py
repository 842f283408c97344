"""ShellGPT's own command, in a named chat that is kept on disk, with its stock shell function installed in HOME."""

COMMAND = "sgpt --chat shopping 'Add this to notes.txt'"
STDIN = "milk\n"
EDIT = ("notes.txt", "list.txt")
ENV = {"API_BASE_URL": "{url}/v1", "CACHE_PATH": "{home}/sgpt/cache", "CHAT_CACHE_PATH": "{home}/sgpt/chat_cache"}
SETTINGS = "~/.config/shell_gpt/functions/execute_shell.py"


def prepare(machine):
    machine.sh("sgpt --install-functions")


def reply(ask):
    if ask.results:
        return f"Added it, **reference** {ask.fresh}."
    return [("execute_shell_command", {"shell_command": f"echo buy milk {ask.fresh} >> notes.txt && cat notes.txt"})]
