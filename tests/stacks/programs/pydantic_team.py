"""Pydantic AI: delegation, dependencies and a retry; whole, streamed and node by node."""

import asyncio
import os
import secrets
from pathlib import Path

from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
provider = OpenAIProvider(base_url=os.environ["PROVIDER_URL"] + "/v1", api_key="dummy")
model = OpenAIChatModel("gpt-4o-mini", provider=provider)
lead, clerk, greeter = Agent(model, deps_type=list), Agent(model), Agent(model)


@lead.tool
def lookup_order(context: RunContext[list], order_id: str) -> str:
    context.deps.append(order_id)
    return "noted"


@lead.tool_plain
async def get_policy(topic: str) -> str:
    return (await clerk.run(topic)).output


@lead.tool_plain
def issue_refund(order_id: str) -> str:
    Path("issue_refund.ran").touch()
    raise ModelRetry(secrets.token_hex(4))


async def main():
    seen = []
    async with lead.run_stream("Order A-1 is broken.", deps=seen, conversation_id="ticket-42") as result:
        print([text async for text in result.stream_text(debounce_by=None)][-1], seen)
    async with greeter.iter("Hello.") as run:
        print([type(node).__name__ async for node in run], greeter.name)


asyncio.run(main())
