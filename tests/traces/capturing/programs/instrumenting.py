"""Runs an agent under instrumentation: python instrumenting.py MODULE SETUP...

A setup is a function below, `mlflow:FLAVOR` for an autologger, or `MODULE:CLASS` for an OpenTelemetry instrumentor.
"""

import asyncio
import functools
import importlib
import inspect
import os
import sys
from pathlib import Path


@functools.cache
def tracer_provider():
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider


def traceloop_keeping_images(agent):
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    OpenAIInstrumentor(upload_base64_image=None).instrument(tracer_provider=tracer_provider())


def mlflow_decorators(agent):
    import mlflow

    agent.TOOLS.update({name: mlflow.trace(tool, span_type="TOOL") for name, tool in agent.TOOLS.items()})
    main = agent.main

    @mlflow.trace(span_type="AGENT", attributes={"session.id": "ticket-42"})
    def refund_agent():
        main()

    agent.main = refund_agent


def langfuse_openai(agent):
    importlib.import_module("langfuse.openai")


def langfuse_mask(agent):
    from langfuse import Langfuse

    Langfuse(mask=lambda data, **_: "[masked]")


def langfuse_decorators(agent):
    from langfuse import observe, propagate_attributes

    agent.TOOLS.update({name: observe(tool, as_type="tool") for name, tool in agent.TOOLS.items()})
    main = agent.main

    @observe(as_type="agent")
    def refund_agent():
        with propagate_attributes(session_id="ticket-42"):
            main()

    agent.main = refund_agent


def langfuse_callback(agent):
    from langchain_core.runnables.config import var_child_runnable_config
    from langfuse.langchain import CallbackHandler

    # The same as passing this config to `invoke`.
    var_child_runnable_config.set({"callbacks": [CallbackHandler()], "metadata": {"langfuse_session_id": "ticket-42"}})


def root_span(agent):
    from opentelemetry import trace

    agent.main = trace.get_tracer("shop").start_as_current_span("ticket")(agent.main)


def tracing(agent):
    tracer_provider()


def logging(agent):
    from opentelemetry._logs import set_logger_provider
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor

    provider = LoggerProvider()
    provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    set_logger_provider(provider)


def litellm_callback(agent):
    import litellm

    tracer_provider()
    litellm.callbacks = ["otel"]


def pydantic_ai_without_history(agent):
    from pydantic_ai import Agent, InstrumentationSettings

    Agent.instrument_all(InstrumentationSettings(tracer_provider=tracer_provider(), include_message_history=False))


def logfire_sdks(agent):
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False)
    options = {"version": 1} if "FIRST_FORMAT" in os.environ else {}
    logfire.instrument_openai(**options)
    logfire.instrument_anthropic(**options)


def logfire_agents(agent):
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False)
    logfire.instrument_openai_agents()


def openlit_sdks(agent):
    import openlit

    tracer_provider()
    Path("prices.json").write_text("{}")  # Or it would download a price list.
    others = ["httpx", "requests", "urllib", "urllib3"]
    openlit.init(pricing_json="prices.json", disable_metrics=True, disable_events=True, disabled_instrumentors=others)


def monocle_sdks(agent):
    from monocle_apptrace import setup_monocle_telemetry

    setup_monocle_telemetry("refunds", monocle_exporters_list=os.environ.get("EXPORTER", "otlp"))


def main():
    agent = importlib.import_module(sys.argv[1])
    for setup in sys.argv[2:]:
        module, _, name = setup.partition(":")
        if module == "mlflow":
            importlib.import_module(f"mlflow.{name}").autolog()
        elif name:
            getattr(importlib.import_module(module), name)().instrument(tracer_provider=tracer_provider())
        else:
            globals()[setup](agent)
    if inspect.iscoroutine(running := agent.main()):
        asyncio.run(running)


main()
