"""How the tests start and exercise the support API. It is no part of the service."""

import base64
import hmac
import json
import os
import secrets
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

PROCESSES = ["uvicorn support.api:app --host 127.0.0.1 --port {port}", "rq worker --config support.settings"]
SECRETS = {name: secrets.token_hex(20) for name in ("JWT_SECRET", "SHOP_API_KEY", "OPENAI_API_KEY")}
TOKEN_SECONDS = 20
EDIT = "support/agent.py", "Be brief and friendly.", "Be formal, and apologise first."
UNITS = [
    "public question",
    "cold cache",
    "turn 2",
    "turn 3",
    "warm cache",
    "event stream",
    "concurrent 1",
    "concurrent 2",
    "concurrent stream",
    "websocket turn 1",
    "websocket turn 2",
    "websocket turn 3",
    "request that queues a job",
    "job",
    "second job",
    "background task",
]
SCHEMA = """
create table customers (id int primary key, name text, tier text);
create table orders (id text primary key, status text, total_cents int);
create table tickets (id serial primary key, customer_id int references customers, topic text, body text,
                      draft text, mood text, opened_at timestamptz default now());
insert into customers values (1, 'Zoë Müller', 'gold'), (2, 'Ada Obi', 'basic'),
                             (3, 'Li Wei', 'gold'), (4, 'Sam Roy', 'basic');
insert into orders select 'A-' || n, 'returned', 10000 + n from generate_series(1001, 1010) n;
"""


def environment(database_url, redis_url, provider_url):
    return {
        "DATABASE_URL": database_url.replace("postgresql:", "postgresql+psycopg:"),
        "REDIS_URL": redis_url,
        "SHOP_URL": provider_url,
        "OPENAI_BASE_URL": f"{provider_url}/jitter/v1",
    }


def bearer(customer):
    """A new token, as the company's identity provider would issue it."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    now = int(time.time())
    parts = {"alg": "HS256", "typ": "JWT"}, {"sub": str(customer), "iat": now, "exp": now + TOKEN_SECONDS}
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return f"Bearer {signed.decode()}.{encode(hmac.digest(SECRETS['JWT_SECRET'].encode(), signed, 'sha256')).decode()}"


def websocket(port, path, customer, messages):
    with socket.create_connection(("127.0.0.1", port), 60) as peer, peer.makefile("rb") as incoming:

        def send(opcode, data):
            mask = os.urandom(4)
            masked = bytes(byte ^ mask[n % 4] for n, byte in enumerate(data))
            peer.sendall(bytes([0x80 | opcode, 0x80 | len(data)]) + mask + masked)  # For under 126 bytes.

        def receive(wanted):
            while True:
                head, size = incoming.read(2)
                data = incoming.read(int.from_bytes(incoming.read(2), "big") if size == 126 else size)
                if head & 15 != 9:
                    assert head & 15 == wanted, f"{path} sent {data!r}"
                    return data
                send(10, data)  # A ping wants a pong.

        peer.sendall(
            f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\nSec-WebSocket-Version: 13\r\n"
            f"Authorization: {bearer(customer)}\r\n\r\n".encode()
        )
        assert b" 101 " in incoming.readline(), f"{path} refused the handshake"
        while incoming.readline().strip():
            pass
        for message in messages:
            send(1, message.encode())
            assert json.loads(receive(1))["answer"], f"{path} gave no answer"
        send(8, (1000).to_bytes(2, "big"))
        receive(8)


def traffic(port, marker):
    def call(path, customer, expect=200, **body):
        headers = {"Content-Type": "application/json", **({"Authorization": bearer(customer)} if customer else {})}
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            text = response.read().decode()
        assert response.status == expect and response.headers["X-Request-Id"], f"{path} gave {response.status}: {text}"
        return text

    def chat(label, path, customer, message):
        text = call(path, customer, message=f"{message} {marker[label]}")
        assert "Refund" in text and (not path.endswith("/stream") or "[DONE]" in text), f"{label} gave {text}"

    def wait_for(ticket, field):
        deadline = time.monotonic() + 90
        while not json.loads(call(f"/tickets/{ticket}", 1))[field]:
            assert time.monotonic() < deadline, f"ticket {ticket} got no {field}"
            time.sleep(0.5)

    chat("public question", "/faq", None, "How long do refunds take?")
    call("/chats/lamp", None, expect=401, message="Hello?")
    chat("cold cache", "/chats/lamp", 1, "Order A-1001 arrived broken.")
    chat("turn 2", "/chats/lamp", 1, "When will I see the money?")
    chat("turn 3", "/chats/lamp", 1, "Order A-1002 was broken too.")
    chat("warm cache", "/chats/desk", 1, "Order A-1003 never came.")
    chat("event stream", "/chats/rug/stream", 2, "Order A-1004 is the wrong colour.")
    with ThreadPoolExecutor() as pool:
        for started in [
            pool.submit(chat, "concurrent 1", "/chats/mug", 1, "Order A-1005 is chipped."),
            pool.submit(chat, "concurrent 2", "/chats/fan", 3, "Order A-1006 rattles."),
            pool.submit(chat, "concurrent stream", "/chats/pan/stream", 2, "Order A-1007 is bent."),
        ]:
            started.result()

    turns = "Order A-1008 is too small.", "Must I send it back?", "Order A-1009 as well, please."
    messages = [f"{text} {marker[f'websocket turn {n}']}" for n, text in enumerate(turns, 1)]
    websocket(port, "/chats/coat/live", 4, messages)

    subject = f"Late parcel {marker['request that queues a job']}"
    call("/tickets", 1, 201, subject=subject, body=f"Where is it? {marker['job']}")
    wait_for(1, "draft")
    call("/tickets", 1, 201, subject="Invoice", topic="billing", body=f"Please send a copy. {marker['second job']}")
    wait_for(2, "draft")
    call("/tickets/1/feedback", 1, 202, comment=f"That was quick. {marker['background task']}")
    wait_for(1, "mood")
