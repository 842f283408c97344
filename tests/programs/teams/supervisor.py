"""A LangGraph supervisor: specialists in parallel, a retriever, MCP tools, retries and a checkpointer."""

import asyncio
import operator
import os
import sys
import uuid
from pathlib import Path
from typing import Annotated, TypedDict

import httpx
from mcp import Client, StdioServerParameters
from mcp.server import MCPServer
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

URL = os.environ["PROVIDER_URL"]


def serve():
    server = MCPServer("shop", log_level="ERROR")

    @server.tool()
    def issue_refund(amount: float) -> str:
        return httpx.post(f"{URL}/refunds", json={"amount": amount}).text

    server.run()


@retry(
    retry=retry_if_exception_type(httpx.HTTPStatusError),
    wait=wait_random_exponential(0.02, 0.1),
    stop=stop_after_attempt(5),
)
async def fetch_order(order_id):
    async with httpx.AsyncClient() as client:
        return (await client.get(f"{URL}/flaky/orders/orders/{order_id}")).raise_for_status().json()


async def main():
    from langchain.agents import create_agent
    from langchain_core.documents import Document
    from langchain_core.tools import tool
    from langchain_core.vectorstores import InMemoryVectorStore
    from langchain_openai import ChatOpenAI, OpenAIEmbeddings
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, START, MessagesState, StateGraph
    from langgraph.types import Command, Send, interrupt

    model = ChatOpenAI(model="gpt-4o-mini", base_url=f"{URL}/jitter/v1", api_key="test")
    embeddings = OpenAIEmbeddings(base_url=f"{URL}/v1", api_key="test", check_embedding_ctx_length=False)
    pages = [Document(path.read_text(), metadata={"source": path.name}) for path in Path("policies").glob("*.md")]
    retriever = (await InMemoryVectorStore.afrom_documents(pages, embeddings)).as_retriever(search_kwargs={"k": 1})

    class State(MessagesState):
        findings: Annotated[list[str], operator.add]

    class Question(TypedDict):
        topic: str

    parameters = StdioServerParameters(command=sys.executable, args=[__file__, "--serve"], env={"PROVIDER_URL": URL})
    async with Client(parameters) as shop, AsyncSqliteSaver.from_conn_string("threads.db") as saver:

        @tool
        async def issue_refund(amount: float) -> str:
            """Pays money back."""
            return (await shop.call_tool("issue_refund", {"amount": amount})).content[0].text

        async def research(question: Question):
            found = await retriever.ainvoke(question["topic"])
            return {"findings": [(await model.ainvoke(f"{question['topic']}: {found}")).content]}

        async def orders(state: State):
            return {"findings": [str(await fetch_order("A-1001"))]}

        def approve(state: State):
            return {"messages": [("user", f"{interrupt(state['findings'])}: {state['findings']}")]}

        graph = StateGraph(State)
        graph.add_node(research).add_node(orders).add_node(approve)
        graph.add_node("billing", create_agent(model, [issue_refund]))
        graph.add_conditional_edges(
            START, lambda state: ["orders", *(Send("research", {"topic": t}) for t in {"refunds", "returns", "fees"})]
        )
        graph.add_edge(["research", "orders"], "approve").add_edge("approve", "billing").add_edge("billing", END)
        team = graph.compile(checkpointer=saver)
        config = {"configurable": {"thread_id": str(uuid.uuid4())}}
        async for update in team.astream({"messages": [("user", "Order A-1001 broke")]}, config, stream_mode="updates"):
            print(update)
        for message in (await team.ainvoke(Command(resume="Approved"), config))["messages"]:
            message.pretty_print()


if __name__ == "__main__":
    serve() if "--serve" in sys.argv else asyncio.run(main())
