"""Google ADK: state, an agent as a tool, a transfer, parallel agents, and a caller that leaves early."""

import asyncio
import os
import secrets
from pathlib import Path

from google.adk.agents import Agent, ParallelAgent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, ToolContext
from google.genai import types

os.environ |= {"GOOGLE_API_KEY": "dummy", "GOOGLE_GENAI_USE_ENTERPRISE": "false"}
model = Gemini(model="gemini-2.5-flash", base_url=os.environ["PROVIDER_URL"])


def lookup_order(order_id: str) -> dict:
    """Fetch an order."""
    Path("lookup_order.ran").touch()
    return {"revision": secrets.token_hex(4)}


def issue_refund(order_id: str, tool_context: ToolContext) -> str:
    """Hand the refund on."""
    tool_context.state["order"] = order_id
    tool_context.actions.transfer_to_agent = "panel"
    return "handed on"


async def main():
    judges = [Agent(name=name, model=model, instruction=name + " judges {order}") for name in ("left", "right")]
    tools = [lookup_order, AgentTool(Agent(name="get_policy", model=model)), issue_refund]
    lead = Agent(name="lead", model=model, tools=tools, sub_agents=[ParallelAgent(name="panel", sub_agents=judges)])
    message = types.Content(role="user", parts=[types.Part(text="Order A-1 is broken.")])
    for agent in (lead, Agent(name="greeter", model=model)):
        runner = InMemoryRunner(agent=agent, app_name="shop")
        await runner.session_service.create_session(app_name="shop", user_id="zoe", session_id="ticket-42")
        async for event in runner.run_async(user_id="zoe", session_id="ticket-42", new_message=message):
            print(event.author, event.actions.state_delta, event.content and event.content.parts[0].text)
            if event.author == "greeter":
                break


asyncio.run(main())
