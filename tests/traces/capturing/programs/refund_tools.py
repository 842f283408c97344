"""The tools that several of the agents here share."""

import json
import random


def lookup_order(order_id: str) -> dict:
    return {"order_id": order_id, "total": random.randint(10, 999)}


def get_policy(topic: str) -> str:
    return f"Policy on {topic}: allowed within {random.randint(10, 9999)} days."


def issue_refund(order_id: str) -> dict:
    return {"order_id": order_id, "receipt": random.randint(1000, 9999)}


TOOLS = {tool.__name__: tool for tool in (lookup_order, get_policy, issue_refund)}
PARAMETERS = {"lookup_order": "order_id", "get_policy": "topic", "issue_refund": "order_id"}
SCHEMAS = {name: {"type": "object", "properties": {key: {"type": "string"}}} for name, key in PARAMETERS.items()}


def result_messages(calls) -> list[dict]:
    """Run the tool calls of an OpenAI message."""
    results = {call.id: TOOLS[call.function.name](**json.loads(call.function.arguments)) for call in calls}
    return [{"role": "tool", "tool_call_id": key, "content": json.dumps(result)} for key, result in results.items()]
