"""A recorded run, as a test. It runs the agent's real code on the answers below, offline.

Run it with `python` (see --help) or with `pytest`. Edit a `response` or a `result`, and the agent gets that
value. Each `request` and `arguments` is what the agent is expected to send.
"""

from otel_agent_replay.script import Script, Typed

run = Script(
    format=1,
    trace_id="a0b49b5e8ef9683c88b67e7ac5d91766",
    name="agent.py",
    recorded_with={
        "packages": {
            "aiohttp": "3.14.5",
            "anthropic": "2.25.0",
            "asyncpg": "0.32.0",
            "botocore": "1.45.8",
            "google-genai": "3.12.0",
            "httpx": "0.29.0",
            "httpx2": "2.18.2",
            "langchain": "1.7.1",
            "langchain-core": "1.9.6",
            "langchain-openai": "1.8.11",
            "langgraph": "1.3.6",
            "mcp": "2.4.1",
            "openai": "3.76.1",
            "openai-agents": "0.28.0",
            "psycopg": "3.3.11",
            "pydantic": "2.14.4",
            "python": "3.11.7",
            "redis": "8.2.1",
            "requests": "2.34.2",
            "sqlalchemy": "2.1.10",
            "urllib3": "2.8.1",
        },
    },
)
run.starts(command=["python", "agent.py", "plain"], hash_seed="9970865")
run.environment({"PROVIDER_URL": "http://127.0.0.1:45151"})

run.tool(
    1,
    "lookup",
    arguments={"order": "plain"},
    result={
        "order": "plain",
        "total": "faab4e151ee1",
        "seen": Typed("datetime", "2026-12-27T11:39:40.561428+00:00"),
        "photo": b'\xff\x00',
    },
)

# Made by the body of step 1, which runs only with --run-tool.
run.http(
    2,
    "GET http://127.0.0.1:45151/random",
    response={"value": "faab4e151ee1", "received": 0},
    headers={
        "Server": "BaseHTTP/0.6 Python/3.11.7",
        "Date": "Sun, 27 Dec 2026 11:39:40 GMT",
        "X-Request-Id": "req_bae8848c3e6a2a3c72974a28",
        "Content-Type": "application/json",
        "Content-Length": "40",
    },
    style="spaced",
    inside=1,
)

run.state(
    3,
    "order",
    arguments={
        "value": {
            "order": "plain",
            "total": "faab4e151ee1",
            "seen": Typed("datetime", "2026-12-27T11:39:40.561428+00:00"),
            "photo": b'\xff\x00',
        },
    },
)

messages_1 = [
    {
        "role": "user",
        "content": "Refund {'order': 'plain', 'total': 'faab4e151ee1', 'seen': datetime.datetime(2026, 12, 27, 11, 39, 40, 561428, tzinfo=datetime.timezone.utc), 'photo': b'\\xff\\x00'}, as ticket 9c47244d-ae92-45a7-ad34-23bdda301e71. ",
    },
]
run.model(
    4,
    "POST http://127.0.0.1:45151/v1/chat/completions",
    request={"model": "gpt-4o-mini", "messages": messages_1},
    response={
        "id": "chatcmpl-7a299a20deeb5db16f125bd1",
        "created": 1798371580,
        "model": "gpt-4o-mini-2024-07-18",
        "object": "chat.completion",
        "choices": [
            {
                "index": 0,
                "message": {
                    "role": "assistant",
                    "content": "Refund for A-1001 is on its way — merci, Zoë! 返金済み 🎉 (ref 7d68758f)",
                },
                "finish_reason": "stop",
            },
        ],
        "usage": {"prompt_tokens": 62, "completion_tokens": 31, "total_tokens": 93},
    },
    headers={
        "Server": "BaseHTTP/0.6 Python/3.11.7",
        "Date": "Sun, 27 Dec 2026 11:39:40 GMT",
        "X-Request-Id": "req_5e7fa2ad66813bada9536ca0",
        "Content-Type": "application/json",
        "Content-Length": "389",
    },
    style="spaced",
)

# What the agent's own code read: clocks, random draws, ids and files.
run.reads("terminal", "", [[None, None, None]])
run.reads("time zone", "", ["Etc/UTC"])
run.reads("datetime.now", "lookup", ["2026-12-27T11:39:40.561428+00:00"], inside=1)
run.reads("uuid", "<module>", ["9c47244d-ae92-45a7-ad34-23bdda301e71"])
run.reads("random.random", "<module>", [0.5017110341454133])

run.ends(
    stdout="Refund for A-1001 is on its way — merci, Zoë! 返金済み 🎉 (ref 7d68758f) 0.5017110341454133\n",
    exit_status=0,
)


def test_replay():
    run.check()


if __name__ == "__main__":
    run.main()
