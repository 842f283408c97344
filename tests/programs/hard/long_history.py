"""300 messages, 50 tools and a 10 MB image: past the OpenTelemetry SDK's default limits."""

import base64
import os
import random

from openai import OpenAI

client = OpenAI(base_url=f"{os.environ['PROVIDER_URL']}/v1", api_key="dummy")
image = base64.b64encode(random.Random(1).randbytes(7_500_000)).decode()
messages = [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}. " * 40} for n in range(300)]
messages.append(
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}]}
)
parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": f"search_{n}", "parameters": parameters}} for n in range(50)]

completion = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools)
print([call.function.arguments for call in completion.choices[0].message.tool_calls])
