"""Refund agent: AutoGen's assistant, which runs the tools itself."""

import asyncio
import os

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from refund_tools import TOOLS

PROVIDER_URL = os.environ["PROVIDER_URL"]


async def main() -> None:
    client = OpenAIChatCompletionClient(model="gpt-4o-mini", base_url=f"{PROVIDER_URL}/v1", api_key="dummy")
    tools = list(TOOLS.values())
    agent = AssistantAgent("clerk", client, tools=tools, system_message="You refund orders.", max_tool_iterations=5)
    result = await agent.run(task="Order A-1001 arrived broken. Please refund it.")
    print(result.messages[-1].content)


if __name__ == "__main__":
    asyncio.run(main())
