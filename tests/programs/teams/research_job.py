"""A nightly job: researches each company in a table, with limits, deadlines and hedged requests."""

import asyncio
import csv
import hashlib
import json
import os
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from pathlib import Path

import aiohttp
import yaml
from jinja2 import Environment, FileSystemLoader
from openai import AsyncOpenAI

HERE = Path(__file__).parent
URL = os.environ["PROVIDER_URL"]
templates = Environment(loader=FileSystemLoader(HERE / "templates"))


class RateLimit:
    def __init__(self, per_second):
        self.gap, self.next, self.lock = 1 / per_second, 0.0, asyncio.Lock()

    async def wait(self):
        async with self.lock:
            if (early := self.next - time.monotonic()) > 0:
                await asyncio.sleep(early)
            self.next = time.monotonic() + self.gap


def score(text):
    return hashlib.sha256(text.encode()).hexdigest()[:6], random.random()


def save(name, row):
    (HERE / "out").mkdir(exist_ok=True)
    (HERE / "out" / f"{name}.json").write_text(json.dumps(row))


async def get(session, path):
    async with session.get(URL + path) as response:
        return await response.json()


async def hedged(session, path):
    tasks = {asyncio.create_task(get(session, path))}
    done, _ = await asyncio.wait(tasks, timeout=0.04)
    if not done:
        tasks.add(asyncio.create_task(get(session, path)))
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
    return done.pop().result()


async def research(company, settings, session, llm, limits, pool):
    slots, rate = limits
    async with slots:
        started = time.monotonic()
        facts = await hedged(session, "/jitter/random")
        try:
            async with asyncio.timeout(settings["deadline"]):
                news = await get(session, f"/slow/{company['delay']}/random")
        except TimeoutError:
            news = None
        await rate.wait()
        prompt = templates.get_template("brief.j2").render(company=company, facts=facts, news=news, day=date.today())
        reply = await llm.chat.completions.create(
            model=settings["model"], messages=[{"role": "user", "content": prompt}]
        )
    text = reply.choices[0].message.content
    row = {"name": company["name"], "text": text, "seconds": round(time.monotonic() - started, 3)}
    row["score"] = await asyncio.get_running_loop().run_in_executor(pool, score, text)
    await asyncio.to_thread(save, company["name"], row)
    return row


async def main():
    settings = yaml.safe_load((HERE / "job.yaml").read_text())
    with open(HERE / "companies.csv", newline="") as table:
        companies = list(csv.DictReader(table))
    limits = asyncio.Semaphore(settings["parallel"]), RateLimit(30)
    with ProcessPoolExecutor(2) as pool:
        async with (
            aiohttp.ClientSession() as session,
            AsyncOpenAI(base_url=f"{URL}/jitter/v1", api_key="test") as llm,
            asyncio.TaskGroup() as group,
        ):
            tasks = [group.create_task(research(row, settings, session, llm, limits, pool)) for row in companies]
    report = csv.DictWriter(sys.stdout, ["name", "text", "seconds", "score"])
    report.writerows(task.result() for task in tasks)


if __name__ == "__main__":
    asyncio.run(main())
