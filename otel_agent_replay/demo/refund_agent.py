"""A refund agent with a bug in its prompt: nothing tells the model that the shop counts in cents."""

import json
import os
import urllib.request
import uuid
from typing import Any

SYSTEM = "You are a refund agent. Look the order up, then refund what the customer paid."
QUESTION = "My lamp, order A-1001, arrived broken. Please refund it."


def request(path: str, body: Any = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    call = urllib.request.Request(os.environ["DEMO_URL"] + path, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(call, timeout=10) as response:
        return json.load(response)


def lookup_order(order_id: str) -> Any:
    """Fetch an order by its id."""
    return request(f"/orders/{order_id}")


def issue_refund(order_id: str, dollars: float) -> Any:
    """Pay an amount back to the customer."""
    return request("/refunds", {"order_id": order_id, "dollars": dollars})


TOOLS: dict[str, Any] = {"lookup_order": lookup_order, "issue_refund": issue_refund}
PARAMETERS = {
    "lookup_order": {"order_id": {"type": "string"}},
    "issue_refund": {"order_id": {"type": "string"}, "dollars": {"type": "number"}},
}


def definition(name: str) -> dict[str, Any]:
    parameters = {"type": "object", "properties": PARAMETERS[name]}
    return {
        "type": "function",
        "function": {"name": name, "description": TOOLS[name].__doc__, "parameters": parameters},
    }


def main() -> None:
    ticket = f"Ticket {uuid.uuid4().hex[:8]}: {QUESTION}"
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": ticket}]
    while True:
        prompt = {"model": "stand-in", "messages": messages, "tools": [definition(name) for name in TOOLS]}
        messages.append(message := request("/v1/chat/completions", prompt)["choices"][0]["message"])
        if not message.get("tool_calls"):
            print(message["content"])
            return
        for call in message["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})


if __name__ == "__main__":
    main()
