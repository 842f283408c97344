"""A Streamlit app, with one visit."""

from tests.support.units import free_port, listens, wait_until

PORT = free_port()
OPTIONS = "--entry clerk:answer"
COMMAND = f"streamlit run app.py --server.headless true --server.address 127.0.0.1 --server.port {PORT}"
ENV = {"STREAMLIT_BROWSER_GATHER_USAGE_STATS": "false"}
EDIT = ("Save a note.", "Keep a note.")


def drive(machine):
    wait_until(lambda: listens(PORT))
    machine.run("python", "browser.py", str(PORT))
