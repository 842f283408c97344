"""A hand-written refund agent that loads quickly, with a policy, an approval and a snapshot."""

import json
import os
import sys
import urllib.request

import otel_agent_replay as otr

URL = os.environ["PROVIDER_URL"]
SYSTEM = "You are a refund agent. Check the order and the policy before you refund."


def fetch(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(
        urllib.request.Request(URL + path, data, {"Content-Type": "application/json"})
    ) as reply:
        return json.load(reply)


@otr.tool
def lookup_order(order_id):
    return fetch(f"/orders/{order_id}")


@otr.tool
def get_policy(topic):
    return f"Policy on {topic}: allowed within 30 days."


@otr.human
def approve(amount):
    return "yes"


@otr.tool(effects=True)
def issue_refund(order_id, amount):
    otr.decision("limit", "allow", reason="under 500")
    approve(amount)
    with open(os.environ["EFFECTS_FILE"], "a") as effects:
        effects.write(f"refund {amount}\n")
    return fetch("/refunds", {"order_id": order_id, "amount": amount})


FUNCTIONS = {"lookup_order": ["order_id"], "get_policy": ["topic"], "issue_refund": ["order_id", "amount"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"properties": {key: {} for key in keys}}}}
    for name, keys in FUNCTIONS.items()
]


def main(order):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": f"Order {order} arrived broken."}]
    while True:
        request = {"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS}
        messages.append(reply := fetch("/v1/chat/completions", request)["choices"][0]["message"])
        if not reply.get("tool_calls"):
            return reply["content"]
        for call in reply["tool_calls"]:
            result = globals()[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
        otr.state("messages", len(messages))


if __name__ == "__main__":
    with otr.correlate(conversation_id=os.environ.get("TICKET")):
        print(main(sys.argv[1] if sys.argv[1:] else "A-1001"))
