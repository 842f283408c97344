"""What recording costs a service, and how soon one of its requests replays: `python -m tests.benchmarks.services`.

The service is programs/shop_service.py, on uvicorn and PostgreSQL. The load and the model share the machine with it,
so both are bare asyncio streams in this process.
"""

import argparse
import asyncio
import json
import math
import re
import secrets
import shutil
import socket
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from statistics import median

import psutil
import psycopg

from tests.services.deployment import supervised
from tests.support import databases
from tests.support.judge import PROGRAMS
from tests.support.project import Project

RECORDED = "otr", "run", "--"
CONCURRENCY = 20
CUSTOMERS, PRODUCTS = 5000, 20_000
SCHEMA = f"""
    create table customers as select id, 'Customer ' || md5(id::text) as name from generate_series(0, {CUSTOMERS}) id;
    create table products as select id, 'Product ' || id as name,
        (select string_agg(md5(id || '.' || n), ' ') from generate_series(1, 6) n) as description
        from generate_series(0, {PRODUCTS}) id;
    alter table customers add primary key (id);
    alter table products add primary key (id);
"""


def http_message(first_line, value=None):
    body = b"" if value is None else json.dumps(value).encode()
    headers = f"Host: shop\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"{first_line}\r\n{headers}\r\n\r\n".encode() + body


async def read_message(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    return head + await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))


class Model:
    """Gives a new answer to every request, after `delay` seconds."""

    def __init__(self):
        self.delay, self.hits = 0, Counter()
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=asyncio.run, args=(self._serve(listener),), daemon=True).start()

    async def _serve(self, listener):
        await (await asyncio.start_server(self._answer, sock=listener)).serve_forever()

    async def _answer(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while await read_message(reader):
                self.hits["chat"] += 1
                await asyncio.sleep(self.delay)
                message = {"role": "assistant", "content": f"Your refund is on its way, as {secrets.token_hex(6)}."}
                reply = {"id": f"chatcmpl-{secrets.token_hex(12)}", "object": "chat.completion", "model": "gpt-4o-mini"}
                choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
                writer.write(http_message("HTTP/1.1 200 OK", reply | {"choices": choices}))
        writer.close()


def chat_turns(open_chats):
    """Endless requests. This many chats take turns, and each ends after its third."""
    for number in count():
        chat = number // (3 * open_chats) * open_chats + number % open_chats
        path = f"/customers/{chat % CUSTOMERS}/chats/chat-{chat}"
        yield http_message(f"POST {path} HTTP/1.1", {"message": f"Where is parcel {number}?"})


def among_page_views(turns):
    pages = (http_message(f"GET /products/{number * 7919 % PRODUCTS} HTTP/1.1") for number in count())
    for turn in turns:
        yield from islice(pages, 99)
        yield turn


def with_new_tokens(requests):
    for request in requests:
        yield request.replace(b"Host:", f"Authorization: Bearer {secrets.token_hex(20)}\r\nHost:".encode(), 1)


class Shop(Project):
    def __init__(self, top, model, database_url, name):
        super().__init__(top / name, model)
        self.folder.mkdir()
        shutil.copy(PROGRAMS / "shop_service.py", self.folder)
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.env |= {"DATABASE_URL": database_url, "CLIENT": "sdk", "CORRELATE": "1"}

    @contextmanager
    def serving(self, *prefix):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        command = [*prefix, "uvicorn", "shop_service:app", "--port", self.port, "--no-access-log"]
        with supervised(self, command, self.port, self.folder.with_suffix(".log")) as process:
            top = psutil.Process(process.pid)
            self.server = next(each for each in (top, *top.children(recursive=True)) if self._is_server(each))
            yield self

    def _is_server(self, process):
        return any(each.status == "LISTEN" and each.laddr.port == self.port for each in process.net_connections())

    def load(self, requests, number):
        """Send the next `number` requests. Returns how many were served a second, and the server's CPU ms for each."""
        batch = islice(requests, number)

        async def client():
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            for request in batch:
                writer.write(request)
                response = await read_message(reader)
                assert response.startswith(b"HTTP/1.1 200"), response
            writer.close()

        async def clients():
            await asyncio.gather(*(client() for _ in range(CONCURRENCY)))

        started, cpu = time.perf_counter(), sum(self.server.cpu_times()[:2])
        asyncio.run(clients())
        return number / (time.perf_counter() - started), (sum(self.server.cpu_times()[:2]) - cpu) / number * 1000

    def megabytes(self):
        return self.server.memory_info().rss / 2**20


def in_turns(shops, requests_of, options):
    """Load each shop by turns. Returns, by name, each round's requests a second, CPU ms and megabytes."""
    with ExitStack() as stack:
        for name, shop in shops.items():
            stack.enter_context(shop.serving(*(RECORDED if name == "recorded" else ())))
        requests = {name: requests_of() for name in shops}
        _, *rounds = (
            {name: (*shop.load(requests[name], options.batch), shop.megabytes()) for name, shop in shops.items()}
            for _ in range(1 + options.rounds)
        )
    for name in shops:
        rates, costs, sizes = zip(*(each[name] for each in rounds), strict=True)
        memory = ", ".join(f"{sizes[at]:.1f}" for at in (0, len(sizes) // 2, -1))
        print(
            f"  {name:<9}{median(rates):6.0f} a second, {median(costs):.2f} ms of CPU each; "
            f"{memory} MB after the first, middle and last round"
        )
    return median(each["recorded"][0] / each["plain"][0] for each in rounds)


def throughput(new_shop, model, options):
    model.delay = 0.05
    print(f"Chat turns through the OpenAI SDK, {CONCURRENCY} at a time, with a model that takes 50 ms:")
    ratio = in_turns({name: new_shop(name) for name in ("plain", "recorded")}, lambda: chat_turns(100), options)
    print(f"  Recording keeps {ratio:.0%} of the throughput (target: 80%).")


def new_tokens(new_shop, model, options):
    model.delay = 0.05
    print("The same, with a new bearer token in each request:")
    shops = {name: new_shop(name) for name in ("plain", "recorded")}
    print(f"  Recording keeps {in_turns(shops, lambda: with_new_tokens(chat_turns(100)), options):.0%}.")


def page_views(new_shop, _, options):
    print("99 page views, each with a database read, to each chat turn:")
    shops = {name: new_shop(name) for name in ("plain", "recorded")}
    print(f"  Recording keeps {in_turns(shops, lambda: among_page_views(chat_turns(100)), options):.0%}.")


def late_request(new_shop, _, options):
    shop = new_shop("recorded")
    shop.env |= {"CLIENT": "http", "CORRELATE": "" if options.no_conversation_id else "1"}
    open_chats = math.ceil(options.requests / 15)
    with shop.serving(*RECORDED):
        requests = chat_turns(open_chats)
        tenths = [(*shop.load(requests, open_chats * 15 // 10), shop.megabytes()) for _ in range(10)]
    print(f"One process served {options.requests:,} chat turns. By tenths:")
    print("  ms of CPU each:", *(f"{cost:.2f}" for _, cost, _ in tenths))
    print("  MB:", *(f"{size:.1f}" for *_, size in tenths))

    started = time.perf_counter()
    runs = json.loads(shop.otr("sql", "select count(*) as n from runs", "--format", "json", timeout=7200).stdout)
    print(f"  The first command, which takes in {runs[0]['n']:,} runs, takes {time.perf_counter() - started:.1f} s.")
    [last] = shop.sql("select trace_id from runs order by started_at desc limit 1")
    for _ in range(3):
        started = time.perf_counter()
        verdict = shop.replay("--trace-id", last["trace_id"], status=None, timeout=7200).report["verdict"]
        seconds = time.perf_counter() - started
        print(f"  The last, a third turn on a warm cache, is {verdict} in {seconds:.1f} s (target: green in 5 s).")


def history_share(new_shop, _, options):
    sizes = {}
    for history in ("true", "false"):
        shop = new_shop(f"history-{history}")
        shop.write("otr.toml", f"history = {history}\n")
        with shop.serving(*RECORDED):
            shop.load(among_page_views(chat_turns(100)), 100 * options.runs)
        shop.otr("compact", timeout=7200)
        sizes[history] = sum(path.stat().st_size for path in shop.store.rglob("*") if path.is_file()) / 1024
    print(f"With 99 page views to each of {options.runs:,} runs, the store takes {sizes['true']:,.0f} KB.")
    share = 1 - sizes["false"] / sizes["true"]
    print(f"  Without history it takes {sizes['false']:,.0f} KB, so history is {share:.0%} (target: under 20%).")


def main():
    benchmarks = {job.__name__: job for job in (throughput, new_tokens, page_views, late_request, history_share)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--batch", type=int, default=1000, help="requests in a round")
    parser.add_argument("--requests", type=int, default=100_000, help="served before the late one; at least 600")
    parser.add_argument("--runs", type=int, default=1000, help="among the page views")
    parser.add_argument("--no-conversation-id", action="store_true", help="the late request's chat has none")
    parser.add_argument("--only", nargs="+", choices=benchmarks)
    options = parser.parse_args()
    with databases.postgres() as postgres, postgres.running():
        with psycopg.connect(postgres.url) as connection:
            connection.execute(SCHEMA)
        for name in options.only or benchmarks:
            with tempfile.TemporaryDirectory() as folder:
                model = Model()
                benchmarks[name](partial(Shop, Path(folder), model, postgres.url), model, options)


if __name__ == "__main__":
    main()
