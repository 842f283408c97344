"""Strands: an agent as a tool, a context, a tool that streams, a failure and a session."""

import asyncio
import os
import secrets
from pathlib import Path

from strands import Agent, ToolContext, tool
from strands.models.openai import OpenAIModel
from strands.session import FileSessionManager

connection = {"base_url": os.environ["PROVIDER_URL"] + "/v1", "api_key": "dummy"}
model = OpenAIModel(client_args=connection, model_id="gpt-4o-mini")


@tool(context=True)
def lookup_order(order_id: str, tool_context: ToolContext) -> str:
    """Note an order."""
    tool_context.agent.state.set("order", order_id)
    return "noted"


@tool
def get_policy(topic: str) -> str:
    """Ask the clerk."""
    return str(Agent(model, name="clerk", callback_handler=None)(topic))


@tool
async def issue_refund(order_id: str):
    """Refund an order."""
    Path("issue_refund.ran").touch()
    yield "started"
    raise LookupError(secrets.token_hex(4))


async def main():
    session = FileSessionManager("ticket-42", storage_dir="sessions")
    lead = Agent(model, name="lead", tools=[lookup_order, get_policy, issue_refund], session_manager=session)
    events = [event async for event in lead.stream_async("Order A-1 is broken.")]
    print([event["tool_stream_event"]["data"] for event in events if "tool_stream_event" in event], lead.state.get())


asyncio.run(main())
