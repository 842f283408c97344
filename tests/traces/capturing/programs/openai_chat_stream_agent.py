"""Refund agent: a hand-written loop over streamed OpenAI chat completions."""

import os

from openai import OpenAI
from openai.lib.streaming.chat import ChatCompletionStreamState
from refund_tools import SCHEMAS, TOOLS, result_messages

PROVIDER_URL = os.environ["PROVIDER_URL"]


def main() -> None:
    client = OpenAI(base_url=f"{PROVIDER_URL}/v1", api_key="dummy")
    tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMAS[name]}} for name in TOOLS]
    messages = [{"role": "user", "content": "Order A-1001 arrived broken. Please refund it."}]
    while True:
        state = ChatCompletionStreamState()
        for chunk in client.chat.completions.create(
            model="gpt-4o-mini", messages=messages, tools=tools, stream=True, stream_options={"include_usage": True}
        ):
            state.handle_chunk(chunk)
        message = state.current_completion_snapshot.choices[0].message
        if not message.tool_calls:
            print(message.content)
            return
        messages += [message.model_dump(exclude_none=True), *result_messages(message.tool_calls)]


if __name__ == "__main__":
    main()
