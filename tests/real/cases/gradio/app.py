import json

import gradio as gr
from openai import OpenAI

client = OpenAI()
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "save_note",
            "description": "Save a note.",
            "parameters": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
        },
    }
]


def save_note(text: str) -> str:
    with open("notes.txt", "a") as file:
        file.write(text + "\n")
    return "saved"


def answer(message, history):
    messages = [{"role": turn["role"], "content": turn["content"]} for turn in history]
    messages.append({"role": "user", "content": message})
    while True:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            yield reply.content
            return
        messages.append(reply)
        for call in reply.tool_calls:
            yield f"Using {call.function.name}"
            result = save_note(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


gr.ChatInterface(answer).launch(share=False)
