"""A refund agent with a bug: its tool pays whatever amount the model names."""

import json
import os
import sys
import urllib.request

import otel_agent_replay as otr

SYSTEM = "You are a refund agent. Check the order and the policy before you refund."


def fetch(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as reply:
        return json.load(reply)


def shop(path, body=None):
    return fetch(os.environ["SHOP_URL"] + path, body)


@otr.tool
def lookup_order(order_id):
    return shop(f"/orders/{order_id}")


@otr.tool
def get_policy(topic):
    return shop(f"/policies/{topic}")


@otr.tool(effects=True)
def issue_refund(order_id, amount):
    order = shop(f"/orders/{order_id}")
    if order["status"] != "delivered":
        return {"error": "The order was not delivered."}
    return shop("/refunds", {"order_id": order_id, "amount": amount})


FUNCTIONS = {"lookup_order": ["order_id"], "get_policy": ["topic"], "issue_refund": ["order_id", "amount"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"properties": {key: {} for key in keys}}}}
    for name, keys in FUNCTIONS.items()
]


def main(complaint):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": complaint}]
    while True:
        request = {"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS}
        reply = fetch(os.environ["MODEL_URL"] + "/chat/completions", request)["choices"][0]["message"]
        messages.append(reply)
        if not reply.get("tool_calls"):
            return reply["content"]
        for call in reply["tool_calls"]:
            result = globals()[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})


if __name__ == "__main__":
    print(main(sys.argv[1]))
