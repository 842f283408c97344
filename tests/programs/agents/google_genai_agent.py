"""Refund agent: the Google GenAI SDK with automatic function calling."""

import os
import random

import httpx
from google import genai
from google.genai import types

PROVIDER_URL = os.environ["PROVIDER_URL"]
SYSTEM = "You are a refund agent. Check the order and the policy before you refund."
QUESTION = "Order A-1001 arrived broken. Please refund it. — Zoë"


def lookup_order(order_id: str) -> dict:
    """Fetch an order by its id."""
    return httpx.get(f"{PROVIDER_URL}/orders/{order_id}", timeout=10).json()


def get_policy(topic: str) -> str:
    """Return the shop's policy on a topic."""
    return f"Policy on {topic}: allowed within {random.randint(10, 9999)} days."


def issue_refund(order_id: str, amount: float) -> dict:
    """Refund an amount on an order."""
    refund = {"order_id": order_id, "amount": amount}
    receipt = httpx.post(f"{PROVIDER_URL}/refunds", json=refund, timeout=10).json()
    with open(os.environ["EFFECTS_FILE"], "a", encoding="utf-8") as effects:
        effects.write(f"refund {order_id} {amount}\n")
    return receipt


def main() -> None:
    client = genai.Client(vertexai=False, api_key="dummy", http_options=types.HttpOptions(base_url=PROVIDER_URL))
    config = types.GenerateContentConfig(system_instruction=SYSTEM, tools=[lookup_order, get_policy, issue_refund])
    chat = client.chats.create(model="gemini-2.5-flash", config=config)
    print(chat.send_message(QUESTION).text)


if __name__ == "__main__":
    main()
