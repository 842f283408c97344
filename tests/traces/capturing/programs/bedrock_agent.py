"""Refund agent: a hand-written loop over Bedrock. API chooses `converse`, `converse_stream` or `invoke_model`."""

import json
import os

import boto3
from refund_tools import SCHEMAS, TOOLS

MODEL = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
SYSTEM = "You are a refund agent."
QUESTION = "Order A-1001 arrived broken. Please refund it."


def streamed_blocks(events) -> list[dict]:
    blocks = {}
    for event in events:
        match event:
            case {"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": use}}}:
                blocks[index] = {"toolUse": use | {"input": ""}}
            case {"contentBlockDelta": {"contentBlockIndex": index, "delta": {"toolUse": {"input": piece}}}}:
                blocks[index]["toolUse"]["input"] += piece
            case {"contentBlockDelta": {"contentBlockIndex": index, "delta": {"text": piece}}}:
                blocks.setdefault(index, {"text": ""})["text"] += piece
    for use in (block["toolUse"] for block in blocks.values() if "toolUse" in block):
        use["input"] = json.loads(use["input"])
    return list(blocks.values())


def converse(client, is_streamed: bool) -> str:
    tools = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMAS[name]}}} for name in TOOLS]
    messages = [{"role": "user", "content": [{"text": QUESTION}]}]
    while True:
        request = {"modelId": MODEL, "system": [{"text": SYSTEM}], "messages": messages, "toolConfig": {"tools": tools}}
        if is_streamed:
            blocks = streamed_blocks(client.converse_stream(**request)["stream"])
        else:
            blocks = client.converse(**request)["output"]["message"]["content"]
        if not (uses := [block["toolUse"] for block in blocks if "toolUse" in block]):
            return blocks[0]["text"]
        texts = {use["toolUseId"]: json.dumps(TOOLS[use["name"]](**use["input"])) for use in uses}
        results = [{"toolResult": {"toolUseId": key, "content": [{"text": text}]}} for key, text in texts.items()]
        messages = [*messages, {"role": "assistant", "content": blocks}, {"role": "user", "content": results}]


def invoke(client) -> str:
    tools = [{"name": name, "input_schema": SCHEMAS[name]} for name in TOOLS]
    messages = [{"role": "user", "content": QUESTION}]
    request = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 512, "system": SYSTEM, "tools": tools}
    while True:
        body = json.dumps(request | {"messages": messages})
        response = client.invoke_model(modelId=MODEL, body=body, contentType="application/json")
        blocks = json.loads(response["body"].read())["content"]
        if not (uses := [block for block in blocks if block["type"] == "tool_use"]):
            return blocks[0]["text"]
        texts = {use["id"]: json.dumps(TOOLS[use["name"]](**use["input"])) for use in uses}
        results = [{"type": "tool_result", "tool_use_id": key, "content": text} for key, text in texts.items()]
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]


def main() -> None:
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    client = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=os.environ["PROVIDER_URL"], **keys)
    api = os.environ.get("API", "converse")
    print(invoke(client) if api == "invoke_model" else converse(client, api == "converse_stream"))


if __name__ == "__main__":
    main()
