"""What the stand-in model says, whichever API asks."""

import json
import random
import re
import secrets

VERSIONS = {"gpt-4o-mini": "gpt-4o-mini-2024-07-18", "claude-haiku-4-5": "claude-haiku-4-5-20251001"}
SAMPLES = {"integer": 2, "number": 2.5, "boolean": True, "array": [], "object": {}}
THREADS = {}  # Server-side history and tools, by the id of the reply that they led to.
PLANS = {}  # For an agent with tools of its own: by words of the prompt, the arguments of each tool to call in turn.


def fresh(prefix):
    return prefix + secrets.token_hex(12)


def pieces(text):
    return [text[start : start + 9] for start in range(0, len(text), 9)]


def think(model, history, tools, response_prefix, call_prefix, previous=None):
    """Look up the order and the policy, refund, call any other tool once, then answer."""
    text, earlier_tools = THREADS.get(previous, ("", {}))
    text, tools = text + json.dumps(history, ensure_ascii=False), tools or earlier_tools
    *earlier, recent = re.split(r"Order (A-\d+) ", text)
    order = earlier[-1] if earlier else "A-1001"
    answer = f"Refund for {order} is on its way — merci, Zoë! 返金済み 🎉 (ref {secrets.token_hex(4)})"
    quoted = re.findall(r"Repeat: ([^\"]+?) Stop", text)[-1:]  # For a test that needs its own words in the answer.
    answer = f"You said {quoted[0]} and I agree." if quoted else answer
    known = {
        "order_id": order,
        "topic": (quoted or ["refunds"])[0],
        "answer": answer,
        "amount": random.randint(100, 9999) / 100,
    }
    others = [name for name in tools if name != "final_answer"]
    rounds = (["lookup_order", "get_policy"], ["issue_refund"], others, ["final_answer"])
    due = ([name for name in names if name in tools and name not in recent] for names in rounds)
    calls = [
        {
            "id": fresh(call_prefix),
            "name": name,
            "arguments": {
                key: known.get(key, SAMPLES.get(str(field.get("type")).lower(), secrets.token_hex(3)))
                for key, field in (tools[name] or {}).get("properties", {}).items()
            },
        }
        for name in next(filter(None, due), [])
    ]
    if plan := next((plan for words, plan in PLANS.items() if words in text), None):
        due = [name for name in plan if name in tools and f'"name": "{name}"' not in text]
        calls = [{"id": fresh(call_prefix), "name": name, "arguments": plan[name]} for name in due[:1]]
    response_id = fresh(response_prefix)
    THREADS[response_id] = text + json.dumps(calls), tools
    return {
        "request_model": model,
        "response_model": VERSIONS.get(model, model),
        "response_id": response_id,
        "input_tokens": len(text) // 4,
        "output_tokens": random.randint(10, 60),
        "text": "" if calls else answer,
        "tool_calls": calls,
    }
