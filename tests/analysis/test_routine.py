from otel_agent_replay.analysis.routine import routine_steps
from otel_agent_replay.model.run import Function, Step


def test_the_writes_of_a_library_are_hidden_and_its_searches_are_not():
    steps = [
        Step(1, "db", "upsert memories", Function({}), library="memory"),
        Step(2, "retrieval", "search memories", Function({}), library="memory"),
    ]
    assert routine_steps(steps) == {1}


def test_a_long_lived_shell_shows_what_it_was_sent():
    uses = [{}, {"use": "write", "stdin": "ls\n"}, {"use": "read stdout"}, {"use": "read stderr"}, {"use": "wait"}]
    steps = [Step(n, "process", "bash", Function({"command": ["bash"], **use})) for n, use in enumerate(uses, 1)]
    assert routine_steps(steps) == {3, 4}


def test_a_statement_that_the_model_wrote_is_shown_though_a_library_ran_it():
    statements = ["DELETE FROM orders", "PRAGMA table_info(orders)", "INSERT INTO sessions VALUES (?)"]
    steps = [Step(n, "db", sql, Function({"sql": sql}), library="toolkit") for n, sql in enumerate(statements, 1)]
    calls = [{"input": {"query": "DELETE\nFROM orders;"}}, {"input": {"query": statements[1]}}, {"input": None}]
    assert routine_steps(steps, calls) == {3}
