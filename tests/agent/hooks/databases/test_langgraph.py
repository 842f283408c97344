"""A later turn of a conversation replays, though its checkpoints have moved on or are gone."""

import pytest

from tests.support.databases import remove_sqlite_files
from tests.support.preloading import preload

GRAPH = """
    import asyncio, operator
    from typing import Annotated
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import Command, Send, interrupt

    class State(MessagesState):
        checks: Annotated[list, operator.add]

    def answer(state, *, store):
        known = [(item.key, item.value) for item in store.search(("facts",))]
        store.put(("facts",), str(len(state["messages"])), {"said": state["messages"][-1].content})
        return {"messages": [("ai", ask(f"{known} {[message.content for message in state['messages']]}"))]}

    def check(name):
        return {"checks": [interrupt("Is it fine?") if name == "human" else ask(name)]}

    def build(saver, store):
        inner = StateGraph(State).add_node(answer).add_edge(START, "answer").compile()
        graph = StateGraph(State).add_node("inner", inner).add_node(check).add_edge(START, "inner")
        graph.add_conditional_edges("inner", lambda _: [Send("check", name) for name in ("human", "tone")])
        return graph.compile(checkpointer=saver, store=store)

    CONFIG = {"configurable": {"thread_id": "ticket-42"}}

    def turn(graph, words):
        waiting = graph.invoke({"messages": [("user", words)]}, CONFIG)["__interrupt__"][0]
        state = graph.invoke(Command(resume={waiting.id: "yes"}), CONFIG)
        return waiting.id, state, [past.metadata["step"] for past in graph.get_state_history(CONFIG)]

    async def turn_async(graph, words):
        waiting = (await graph.ainvoke({"messages": [("user", words)]}, CONFIG))["__interrupt__"][0]
        state = await graph.ainvoke(Command(resume={waiting.id: "yes"}), CONFIG)
        return waiting.id, state, [past.metadata["step"] async for past in graph.aget_state_history(CONFIG)]
"""
PLAIN = """
    from langgraph.checkpoint.{module} import {name}Saver
    from langgraph.store.{module} import {name}Store
    with {name}Saver.from_conn_string({place}) as saver, {name}Store.from_conn_string({place}) as store:
        saver.setup()
        store.setup()
        print(turn(build(saver, store), sys.argv[1]))
"""
ASYNC = """
    from langgraph.checkpoint.{module}.aio import Async{name}Saver as Saver
    from langgraph.store.{module}.aio import Async{name}Store as Store

    async def main():
        async with Saver.from_conn_string({place}) as saver, Store.from_conn_string({place}) as store:
            await saver.setup()
            await store.setup()
            print(await turn_async(build(saver, store), sys.argv[1]))

    asyncio.run(main())
"""


def record_second_turn(project):
    project.run("python", "agent.py", "first words")
    recorded = project.record(command=("python", "agent.py", "second words"))
    assert "first words" in recorded.stdout
    assert "warning" not in recorded.stderr
    return recorded


@pytest.mark.slow
@pytest.mark.parametrize("program", [PLAIN, ASYNC], ids=["plain", "async"])
def test_sqlite(project, program):
    project.agent(GRAPH + program.format(module="sqlite", name="Sqlite", place="'memory.db'"))
    recorded = record_second_turn(project)
    remove_sqlite_files(project)
    assert project.replay().stdout == recorded.stdout


@pytest.mark.slow
@pytest.mark.parametrize("program", [PLAIN, ASYNC], ids=["plain", "async"])
def test_postgres(project, postgres, program):
    project.agent(GRAPH + program.format(module="postgres", name="Postgres", place="os.environ['DATABASE_URL']"))
    with postgres.running():
        recorded = record_second_turn(project)
    project.script()
    assert project.replay_script().stdout == recorded.stdout


def test_memory_that_earlier_requests_filled(project):
    service = """
    import otel_agent_replay as otr
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.store.memory import InMemoryStore
    graph = build(InMemorySaver(), InMemoryStore())

    @otr.agent
    def handle(words):
        return turn(graph, words)

    for words in ("first words", "second words"):
        handle(words)
    """
    project.agent(GRAPH + service)
    preload(project, "langgraph.graph")
    project.record()
    last = project.sql("select trace_id from runs where name like '%handle%' order by started_at desc")[0]
    assert project.replay("--trace-id", last["trace_id"]).report["verdict"] == "identical"


def test_saves_are_effects_only_if_they_outlive_the_process(project):
    project.agent("""
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.store.memory import InMemoryStore

        InMemoryStore().put(("facts",), "tier", {"is": "gold"})
        InMemorySaver().delete_thread("in a dict")
        for place in (":memory:", "threads.db"):
            with SqliteSaver.from_conn_string(place) as saver:
                saver.setup()
                saver.delete_thread(place)
    """)
    project.record()
    assert [effect["step"]["input"]["thread_id"] for effect in project.show("--last", "--effects")] == ["threads.db"]
