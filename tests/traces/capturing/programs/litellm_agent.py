"""Refund agent: a hand-written loop over LiteLLM. MODEL chooses the provider, and ASYNC or STREAM the call."""

import asyncio
import os

import litellm
from refund_tools import SCHEMAS, TOOLS, result_messages

PROVIDER_URL = os.environ["PROVIDER_URL"]
MODEL = os.environ.get("MODEL", "openai/gpt-4o-mini")


async def main() -> None:
    tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMAS[name]}} for name in TOOLS]
    messages = [
        {"role": "system", "content": "You are a refund agent."},
        {"role": "user", "content": "Order A-1001 arrived broken. Please refund it."},
    ]
    server = {"api_base": PROVIDER_URL + "/v1" * MODEL.startswith("openai"), "api_key": "dummy"}
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if "STREAM" in os.environ else {}
    while True:
        if "ASYNC" in os.environ:
            completion = await litellm.acompletion(MODEL, list(messages), tools=tools, **server)
        else:
            completion = litellm.completion(MODEL, list(messages), tools=tools, **server, **streaming)
        if streaming:
            completion = litellm.stream_chunk_builder(list(completion))
        await asyncio.sleep(0.5)  # LiteLLM makes its spans afterwards, on another thread.
        message = completion.choices[0].message
        if not message.tool_calls:
            print(message.content)
            return
        messages += [message.model_dump(exclude_none=True), *result_messages(message.tool_calls)]


if __name__ == "__main__":
    asyncio.run(main())
