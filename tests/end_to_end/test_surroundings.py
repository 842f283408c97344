"""Stopwatches, waits that run out, and facts about the machine."""

import json
import os
import socket
import termios

import pytest

from tests.support.teams import move_house

PROGRAMS = {
    "a deadline": """
        from time import monotonic, perf_counter_ns
        end, started = monotonic() + 0.25, perf_counter_ns()
        while True:
            print(ask("Again", "/slow/0.1"), end - monotonic(), perf_counter_ns() - started)
            if monotonic() > end:
                break
    """,
    "a timer and a queue": """
        import queue, threading
        answers = queue.Queue()
        threading.Timer(0.1, lambda: print("Still thinking")).start()
        threading.Thread(target=lambda: answers.put(ask("Hello", "/slow/0.4"))).start()
        while True:
            try:
                print(answers.get(timeout=0.15))
                break
            except queue.Empty:
                print("waiting")
    """,
    "a keep-alive": """
        import asyncio
        async def main():
            done = asyncio.Event()
            task = asyncio.create_task(asyncio.to_thread(ask, "Hello", "/slow/0.4"))
            task.add_done_callback(lambda _: done.set())
            while True:
                try:
                    await asyncio.wait_for(done.wait(), 0.15)
                    return print(await task)
                except TimeoutError:
                    print("ping")
        asyncio.run(main())
    """,
    "a shield and a pool": """
        import asyncio, multiprocessing.pool
        async def main():
            task = asyncio.create_task(asyncio.to_thread(ask, "Hello", "/slow/0.3"))
            try:
                await asyncio.wait_for(asyncio.shield(task), 0.1)
            except TimeoutError:
                print("late", await task)
        asyncio.run(main())
        result = multiprocessing.pool.ThreadPool(1).apply_async(ask, ("Again", "/slow/0.3"))
        try:
            result.get(0.1)
        except multiprocessing.TimeoutError:
            print("late", result.get())
    """,
    "a traceback in a prompt": """
        import traceback
        import otel_agent_replay as otr
        for attempt in otr.tool(lambda: 1 / 0), lambda: open("absent.txt"):
            try:
                attempt()
            except Exception as error:
                print(ask(traceback.format_exc() + str(traceback.format_exception(error))))
    """,
    "the machine": """
        import datetime, getpass, signal, time
        print(ask(f"{datetime.datetime.fromtimestamp(1e9)} {time.tzname} {getpass.getuser()} {os.getpid()}"))
        signal.signal(signal.SIGUSR1, lambda *_: print("The signal came here."))
        os.kill(os.getpid(), signal.SIGUSR1)
    """,
    "the project's folder": """
        echoed = fetch("/refunds", {"path": os.path.abspath("notes.txt")})["path"]
        print(echoed, os.getcwd(), ask(open(echoed).read()))
    """,
    "descriptors and shelves": """
        import shelve
        with shelve.open("memory") as memory:
            memory["notes"] = os.access("notes.txt", os.R_OK), os.read(os.open("notes.txt", os.O_RDONLY), 99)
            print(ask(str(memory["notes"])))
    """,
    "a folder's entries": """
        print(ask(str([entry.stat().st_size for entry in os.scandir() if entry.name == "notes.txt"])))
    """,
    "an id derived from a library's": """
        sys.path.append("../site-packages")
        import ids
        print(ask(ids.short()))
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_replays_in_other_surroundings(project, write_script, name):
    if name == "a deadline":
        project.write("otr.toml", "stopwatches = true")
    project.agent(PROGRAMS[name])
    project.write("notes.txt", "Be brief.")
    project.write("../site-packages/ids.py", "import uuid\ndef short(): return str(uuid.uuid4().int % 10**9)")
    recorded = project.record()
    move_house(project, "notes.txt")
    write_script()

    replayed = project.replay_script("--isolation", "guard")

    assert (replayed.stdout, replayed.report["warnings"]) == (recorded.stdout, [])


def test_what_was_laid_out_for_a_terminal_replays_without_one(project):
    project.agent("""
        from rich.console import Console
        console = Console()
        with console.status("Thinking"):
            answer = ask("Hello", "/slow/0.2")
        console.rule(answer, style="red")
    """)
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (30, 100))
    project.env |= {"TERM": "xterm", "COLUMNS": "", "NO_COLOR": ""}
    project.record(stdout=terminal)
    os.close(screen), os.close(terminal)
    project.env["TERM"] = "dumb"

    assert "\x1b[31m" in project.replay().stdout


def test_another_path_in_a_prompt_is_not_taken_for_a_moved_project(project):
    project.agent("ask(os.path.abspath('docs'))")
    project.record()
    move_house(project)
    project.edit("agent.py", "'docs'", "'.'")

    assert project.replay(status=1).report["verdict"] == "diverged"


def test_a_worker_behind_an_unhooked_queue_is_called_directly(project):
    project.agent("""
        import socket
        seen = []

        def handle(ticket):
            seen.append(ticket)
            return ask(f"Tickets {seen}")

        with socket.create_connection(("127.0.0.1", int(sys.argv[1]))):
            for ticket in "ab":
                handle(ticket)
    """)
    with socket.create_server(("127.0.0.1", 0)) as broker:
        project.record("--entry", "agent:handle", command=("python", "agent.py", broker.getsockname()[1]))
    second, first = (("--trace-id", run["trace_id"]) for run in project.runs())

    assert project.replay(*first).report["verdict"] == "identical"
    assert project.replay(*second).report["verdict"] == "identical"
    assert "1 earlier run" in json.dumps(project.replay(*second, "--history", "none", status=1).report["warnings"])


def test_correlation_ids_do_not_go_to_a_model_provider(project):
    project.agent("""
        import otel_agent_replay as otr, http.client
        sent = []
        sys.addaudithook(lambda event, args: event == "http.client.send" and sent.append(args[1]))
        for call in lambda: ask("Hello"), lambda: fetch("/random"):
            with otr.correlate(conversation_id="ticket-42"):
                call()
            print(b"ticket-42" in b"".join(sent))
    """)

    assert project.record().stdout == "False\nTrue\n"
