"""A FastAPI shop with product pages, and a chat that caches each customer and keeps its conversations in a dict.

With CLIENT=http it asks the model through `http.client`, which serves many more requests a second than the SDK.
"""

import json
import os
from contextlib import nullcontext
from functools import cache
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psycopg
from fastapi import FastAPI, Request

import otel_agent_replay as otr

POLICY = " ".join(f"Rule {n}: goods of class {n} may be returned within {n + 13} days." for n in range(30))

app = FastAPI()
database = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
conversations = {}

if os.environ["CLIENT"] == "http":
    connection = HTTPConnection(urlsplit(os.environ["PROVIDER_URL"]).netloc)

    async def ask(messages):
        body = json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode()
        connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
        return json.load(connection.getresponse())["choices"][0]["message"]["content"]

else:
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=os.environ["PROVIDER_URL"] + "/v1", api_key="dummy")

    async def ask(messages):
        reply = await client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        return reply.choices[0].message.content


@cache
def name_of(customer):
    return database.execute("select name from customers where id = %s", [customer]).fetchone()[0]


@app.get("/products/{product}")
async def product_page(product: int):
    name, description = database.execute("select name, description from products where id = %s", [product]).fetchone()
    return {"name": name, "description": description}


@app.post("/customers/{customer}/chats/{chat}")
async def turn(customer: int, chat: str, request: Request):
    with otr.correlate(conversation_id=chat) if os.environ["CORRELATE"] else nullcontext():
        system = {"role": "system", "content": f"{POLICY} The customer is {name_of(customer)}."}
        messages = conversations.setdefault(chat, [])
        messages.append({"role": "user", "content": (await request.json())["message"]})
        messages.append({"role": "assistant", "content": await ask([system, *messages])})
    if len(messages) == 6:  # A chat has three turns.
        del conversations[chat]
    return {"answer": messages[-1]["content"]}
