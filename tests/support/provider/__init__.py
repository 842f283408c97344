"""A stand-in for model providers and a shop's API: python -m tests.support.provider [--port N].

It speaks OpenAI chat, Responses and embeddings (also at Azure's paths), Anthropic messages (also at Vertex AI's
and Bedrock's), Gemini and Bedrock Converse, plain and streamed. Every answer holds fresh random values, so a
replay cannot match by luck.

    GET /orders/ID, POST /refunds   the shop
    GET /random                     a new value each time
    GET /login                      the same, with a cookie
    POST /upload                    a gzipped reply with the body's length
    GET /events                     one server-sent event, then silence for 30 s
    GET /_hits, GET /_log           what was asked so far; these two are not counted

A prefix on any path changes the answer:

    /slow/SECONDS/...   answers late        /jitter/...   answers after 0 to 80 ms
    /flaky/NAME/...     429, 500, then OK   /cut/...      hangs up in the middle of the reply
    /redirect/STATUS/...  sends the client on to the rest of the path
    /given/NAME/...       answers what the test passed to `give`
"""

import threading
from collections import Counter
from http.server import ThreadingHTTPServer

from tests.support.provider.handler import Handler


class Provider(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port=0, tls=None):
        """`tls` is a server's `ssl.SSLContext`."""
        super().__init__(("127.0.0.1", port), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.hits, self.log, self.lock = Counter(), [], threading.Lock()
        self.given = {}

    def give(self, name, reply, status=200):
        """A list is streamed as events."""
        self.given[name] = status, reply
