"""LlamaIndex: a retriever, a query engine, a context, an agent as a tool and a failure, with the events streamed."""

import asyncio
import os
import secrets
from pathlib import Path

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import QueryEngineTool
from llama_index.core.workflow import Context
from llama_index.llms.openai import OpenAI

llm = OpenAI(model="gpt-4o-mini", api_base=os.environ["PROVIDER_URL"] + "/v1", api_key="dummy")


class Shelf(BaseRetriever):
    def _retrieve(self, query_bundle):
        Path("shelf.ran").touch()
        return [NodeWithScore(node=TextNode(text=secrets.token_hex(4), metadata={"page": 3}), score=0.5)]


async def lookup_order(ctx: Context, order_id: str) -> str:
    """Note an order."""
    await ctx.store.set("order", order_id)
    return "noted"


async def get_policy(topic: str) -> str:
    """Ask the clerk."""
    return str(await FunctionAgent(name="clerk", llm=llm).run(topic))


def issue_refund(order_id: str) -> str:
    """Refund an order."""
    Path("issue_refund.ran").touch()
    raise LookupError(secrets.token_hex(4))


async def main():
    print(repr(Shelf().retrieve("returns")), repr(await Shelf().aretrieve("gifts")))
    handbook = QueryEngineTool.from_defaults(RetrieverQueryEngine.from_args(Shelf(), llm), "handbook")
    lead = FunctionAgent(name="lead", llm=llm, tools=[lookup_order, get_policy, issue_refund, handbook])
    context = Context(workflow := AgentWorkflow([lead]))
    handler = workflow.run(user_msg="Order A-1 is broken.", ctx=context)
    print(len([event async for event in handler.stream_events()]), await handler, await context.store.get("order"))


asyncio.run(main())
