"""Refund agent: a hand-written loop over streamed Anthropic messages."""

import json
import os
import random

import httpx2
from anthropic import Anthropic

PROVIDER_URL = os.environ["PROVIDER_URL"]
SYSTEM = "You are a refund agent. Check the order and the policy before you refund."
QUESTION = "Order A-1001 arrived broken. Please refund it. — Zoë"


def lookup_order(order_id: str) -> dict:
    """Fetch an order by its id."""
    return httpx2.get(f"{PROVIDER_URL}/orders/{order_id}", timeout=10).json()


def get_policy(topic: str) -> str:
    """Return the shop's policy on a topic."""
    return f"Policy on {topic}: allowed within {random.randint(10, 9999)} days."


def issue_refund(order_id: str, amount: float) -> dict:
    """Refund an amount on an order."""
    refund = {"order_id": order_id, "amount": amount}
    receipt = httpx2.post(f"{PROVIDER_URL}/refunds", json=refund, timeout=10).json()
    with open(os.environ["EFFECTS_FILE"], "a", encoding="utf-8") as effects:
        effects.write(f"refund {order_id} {amount}\n")
    return receipt


TOOLS = {tool.__name__: tool for tool in (lookup_order, get_policy, issue_refund)}
PARAMETERS = {
    "lookup_order": {"order_id": {"type": "string"}},
    "get_policy": {"topic": {"type": "string"}},
    "issue_refund": {"order_id": {"type": "string"}, "amount": {"type": "number"}},
}


def schema(name: str) -> dict:
    return {"type": "object", "properties": PARAMETERS[name], "required": list(PARAMETERS[name])}


def run_tool(block) -> dict:
    result = TOOLS[block.name](**block.input)
    content = result if isinstance(result, str) else json.dumps(result)
    return {"type": "tool_result", "tool_use_id": block.id, "content": content}


def main() -> None:
    client = Anthropic(base_url=PROVIDER_URL, api_key="dummy")
    tools = [{"name": name, "description": tool.__doc__, "input_schema": schema(name)} for name, tool in TOOLS.items()]
    messages = [{"role": "user", "content": QUESTION}]
    while True:
        with client.messages.stream(
            model="claude-haiku-4-5", max_tokens=512, system=SYSTEM, messages=messages, tools=tools
        ) as stream:
            text = "".join(stream.text_stream)
            message = stream.get_final_message()
        if message.stop_reason != "tool_use":
            print(text)
            return
        results = [run_tool(block) for block in message.content if block.type == "tool_use"]
        messages.append({"role": "assistant", "content": message.content})
        messages.append({"role": "user", "content": results})


if __name__ == "__main__":
    main()
