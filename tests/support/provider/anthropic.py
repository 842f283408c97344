"""Anthropic messages."""

import json

from tests.support.provider.model import pieces, think


def messages(request):
    tools = {tool["name"]: tool.get("input_schema") for tool in request.get("tools") or []}
    previous = request.get("thread", {}).get("previous_message_id")
    reply = think(request["model"], request["messages"], tools, "msg_", "toolu_", previous)
    blocks = [
        {"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["arguments"]} for c in reply["tool_calls"]
    ]
    stop = {"stop_reason": "tool_use" if blocks else "end_turn", "stop_sequence": None}
    blocks = blocks or [{"type": "text", "text": reply["text"]}]
    usage = {key: reply[key] for key in ("input_tokens", "output_tokens")}
    whole = {
        "id": reply["response_id"],
        "type": "message",
        "role": "assistant",
        "model": reply["response_model"],
        "content": blocks,
        "usage": usage,
        **stop,
    }

    opening = {**whole, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces(block["text"])]
        else:
            fragments = pieces(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in fragments]
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": reply["output_tokens"]}})
    return reply, whole, [*events, {"type": "message_stop"}]
