"""Refund agent: Strands Agents on an OpenAI-compatible model."""

import json
import os
import random
import urllib.request

from strands import Agent, tool
from strands.models.openai import OpenAIModel

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

PROVIDER_URL = os.environ["PROVIDER_URL"]
SYSTEM = "You are a refund agent. Check the order and the policy before you refund."
QUESTION = "Order A-1001 arrived broken. Please refund it. — Zoë"


@tool
def lookup_order(order_id: str) -> dict:
    """Fetch an order by its id."""
    with urllib.request.urlopen(f"{PROVIDER_URL}/orders/{order_id}") as response:
        return json.load(response)


@tool
def get_policy(topic: str) -> str:
    """Return the shop's policy on a topic."""
    return f"Policy on {topic}: allowed within {random.randint(10, 9999)} days."


@tool
def issue_refund(order_id: str, amount: float) -> dict:
    """Refund an amount on an order."""
    refund = {"order_id": order_id, "amount": amount}
    request = urllib.request.Request(
        f"{PROVIDER_URL}/refunds",
        data=json.dumps(refund).encode(),
        headers={"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        receipt = json.load(response)
    with open(os.environ["EFFECTS_FILE"], "a", encoding="utf-8") as effects:
        effects.write(f"refund {order_id} {amount}\n")
    return receipt


def main() -> None:
    model = OpenAIModel(client_args={"base_url": f"{PROVIDER_URL}/v1", "api_key": "dummy"}, model_id="gpt-4o-mini")
    agent = Agent(
        name="refund_agent",
        model=model,
        system_prompt=SYSTEM,
        tools=[lookup_order, get_policy, issue_refund],
        callback_handler=None,
    )
    print(str(agent(QUESTION)).strip())


if __name__ == "__main__":
    main()
