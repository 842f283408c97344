"""Refund agent: Google's Agent Development Kit."""

import asyncio
import os
import random

import httpx
from google.adk.agents import Agent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.genai import types

# With a key and no enterprise mode, ADK never asks the cloud metadata server.
os.environ["GOOGLE_API_KEY"] = "dummy"
os.environ["GOOGLE_GENAI_USE_ENTERPRISE"] = "false"

PROVIDER_URL = os.environ["PROVIDER_URL"]
SYSTEM = "You are a refund agent. Check the order and the policy before you refund."
QUESTION = "Order A-1001 arrived broken. Please refund it. — Zoë"


async def lookup_order(order_id: str) -> dict:
    """Fetch an order by its id."""
    async with httpx.AsyncClient() as http:
        return (await http.get(f"{PROVIDER_URL}/orders/{order_id}")).json()


def get_policy(topic: str) -> str:
    """Return the shop's policy on a topic."""
    return f"Policy on {topic}: allowed within {random.randint(10, 9999)} days."


async def issue_refund(order_id: str, amount: float) -> dict:
    """Refund an amount on an order."""
    refund = {"order_id": order_id, "amount": amount}
    async with httpx.AsyncClient() as http:
        receipt = (await http.post(f"{PROVIDER_URL}/refunds", json=refund)).json()
    with open(os.environ["EFFECTS_FILE"], "a", encoding="utf-8") as effects:
        effects.write(f"refund {order_id} {amount}\n")
    return receipt


async def main() -> None:
    agent = Agent(
        name="refund_agent",
        model=Gemini(model="gemini-2.5-flash", base_url=PROVIDER_URL),
        instruction=SYSTEM,
        tools=[lookup_order, get_policy, issue_refund],
    )
    runner = InMemoryRunner(agent=agent, app_name="shop")
    session = await runner.session_service.create_session(app_name="shop", user_id="zoe", session_id="ticket-42")
    message = types.Content(role="user", parts=[types.Part(text=QUESTION)])
    async for event in runner.run_async(user_id="zoe", session_id=session.id, new_message=message):
        if event.is_final_response():
            print(event.content.parts[0].text)


if __name__ == "__main__":
    asyncio.run(main())
