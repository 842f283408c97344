import asyncio
import os

import arq
from clerk import answer


async def start(context):
    context["greeting"] = os.environ["GREETING"]


async def handle(context, question):
    return await asyncio.to_thread(answer, f"{context['greeting']} {question} ({context['job_id']})")


class Settings:
    functions, on_startup = [handle], start
    redis_settings = arq.connections.RedisSettings.from_dsn(os.environ["REDIS_URL"])


async def send(question):
    job = await (await arq.create_pool(Settings.redis_settings)).enqueue_job("handle", question)
    await job.result(timeout=60)
