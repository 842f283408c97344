import json

from openai import OpenAI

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
    """Save a note.

    Args:
        text: What to save.
    """
    with open("notes.txt", "a") as file:
        file.write(text + "\n")
    return "saved"


def answer(question):
    client, messages = OpenAI(), [{"role": "user", "content": question}]
    while True:
        message = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": save_note(**json.loads(call.function.arguments))}
            )
