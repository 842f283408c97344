"""A Gradio chat that streams its answers, with one visitor who sends two messages."""

from tests.support.units import free_port, listens, wait_until

PORT = free_port()
OPTIONS = "--entry app:answer"
COMMAND = "python app.py"
RUNS = 2
ENV = {
    "GRADIO_ANALYTICS_ENABLED": "False",  # The version check too.
    "GRADIO_SERVER_NAME": "127.0.0.1",
    "GRADIO_SERVER_PORT": str(PORT),
    "GRADIO_SHARE": "False",
    "GRADIO_SSR_MODE": "False",
    "GRADIO_TEMP_DIR": "{home}/gradio",
    "HF_HUB_OFFLINE": "1",
}
EDIT = ("Save a note.", "Keep a note.")


def drive(machine):
    wait_until(lambda: listens(PORT))
    machine.run("python", "visitor.py", f"http://127.0.0.1:{PORT}")
