"""A support desk's service: streamed answers, a cache, an audit table, and the team's own tracing."""

import logging
import os
import time
import uuid
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated

import httpx
from dotenv import load_dotenv
from fastapi import BackgroundTasks, Depends, FastAPI, Request
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from pydantic import BaseModel
from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

load_dotenv()
logging.basicConfig(level=logging.INFO)
log = logging.getLogger("desk")
engine = create_engine(os.getenv("DESK_DATABASE", "sqlite:///desk.db"))
orders = {}


class Base(DeclarativeBase):
    pass


class Answer(Base):
    __tablename__ = "answers"
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)
    text: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=lambda: datetime.now(UTC))


class Ticket(BaseModel):
    text: str


@lru_cache
def llm():
    return AsyncOpenAI(base_url=os.environ["PROVIDER_URL"] + "/v1", api_key=os.environ["DESK_API_KEY"])


def database():
    with Session(engine) as session:
        yield session


@asynccontextmanager
async def lifespan(app):
    async with httpx.AsyncClient(base_url=os.environ["PROVIDER_URL"], timeout=30) as app.state.shop:
        yield


app = FastAPI(lifespan=lifespan)


@app.middleware("http")
async def access_log(request: Request, call_next):
    started, request.state.id = time.perf_counter(), uuid.uuid4().hex
    response = await call_next(request)
    response.headers["X-Request-Id"] = request.state.id
    response.headers["X-Process-Time"] = f"{time.perf_counter() - started:.4f}"
    log.info("%s %s %s", request.state.id, request.url.path, response.status_code)
    return response


def audit(parts):
    with Session(engine) as session:
        session.add(Answer(text="".join(parts)))
        session.commit()


@app.post("/ticket")
async def ticket(body: Ticket, request: Request, tasks: BackgroundTasks, db: Annotated[Session, Depends(database)]):
    if body.text not in orders:
        orders[body.text] = (await request.app.state.shop.get(f"/orders/{body.text}")).json()
    earlier = db.scalars(select(Answer.text).order_by(Answer.created_at.desc()).limit(2)).all()
    prompt = f"{os.environ['DESK_TONE']} {datetime.now():%F %R} {orders[body.text]} {earlier}"
    parts = []

    async def events():
        yield f"event: start\ndata: {request.state.id}\n\n"
        messages = [{"role": "user", "content": prompt}]
        async for chunk in await llm().chat.completions.create(model="gpt-4o-mini", messages=messages, stream=True):
            if chunk.choices and (text := chunk.choices[0].delta.content):
                parts.append(text)
                yield f"data: {text}\n\n"

    tasks.add_task(audit, parts)
    return StreamingResponse(events(), media_type="text/event-stream")


if os.getenv("DESK_TRACES"):
    from opentelemetry import trace
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
    from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    traces = open(os.environ["DESK_TRACES"], "a")  # noqa: SIM115
    exporter = ConsoleSpanExporter(out=traces, formatter=lambda span: span.to_json(indent=None) + "\n")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=50))
    FastAPIInstrumentor.instrument_app(app)
    HTTPXClientInstrumentor().instrument()
    OpenAIInstrumentor().instrument()

if __name__ == "__main__":
    Base.metadata.create_all(engine)
