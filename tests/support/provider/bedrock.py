"""Bedrock Converse, and the binary frames in which AWS streams events."""

import base64
import json
import random
import string
import struct
import zlib

from tests.support.provider.model import pieces, think


def converse(request, model):
    specs = [tool["toolSpec"] for tool in request.get("toolConfig", {}).get("tools", []) if "toolSpec" in tool]
    tools = {spec["name"]: spec["inputSchema"]["json"] for spec in specs}
    reply = think(model, request["messages"], tools, "", "tooluse_")
    uses = [{"toolUseId": c["id"], "name": c["name"], "input": c["arguments"]} for c in reply["tool_calls"]]
    usage = {"inputTokens": reply["input_tokens"], "outputTokens": reply["output_tokens"]}
    measures = {"usage": {**usage, "totalTokens": sum(usage.values())}, "metrics": {"latencyMs": random.randint(9, 99)}}
    stop = {"stopReason": "tool_use" if uses else "end_turn"}
    content = [{"toolUse": use} for use in uses] or [{"text": reply["text"]}]
    whole = {"output": {"message": {"role": "assistant", "content": content}}, **stop, **measures}

    events = [{"messageStart": {"role": "assistant"}}]
    for index, block in enumerate(content):
        at = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            events.append({"contentBlockStart": {**at, "start": start}})
            deltas = [{"toolUse": {"input": piece}} for piece in pieces(json.dumps(use["input"]))]
        else:
            deltas = [{"text": piece} for piece in pieces(block["text"])]
        events += [{"contentBlockDelta": {**at, "delta": delta}} for delta in deltas]
        events.append({"contentBlockStop": at})
    return reply, whole, [*events, {"messageStop": stop}, {"metadata": measures}]


def chunks(events):
    """Another API's events, as InvokeModelWithResponseStream passes them on."""
    return [{"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}} for event in events]


def frame(event):
    """Bedrock pads each payload to a random length."""
    [(name, payload)] = event.items()
    kind = "exception" if name.endswith("Exception") else "event"
    headers = b""
    for key, value in ((f":{kind}-type", name), (":content-type", "application/json"), (":message-type", kind)):
        headers += struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
    padded = {**payload, "p": string.ascii_letters[: random.randint(1, 52)]}
    data = json.dumps(padded, ensure_ascii=False, separators=(",", ":")).encode()
    message = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))
