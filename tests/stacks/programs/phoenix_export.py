"""Traces an agent into a local Phoenix server and over OTLP, and exports its spans with Phoenix's client."""

import contextlib
import json
import os
import socket
import sys
import threading
import time
import traceback
from pathlib import Path

with socket.create_server(("127.0.0.1", 0)) as listener:
    PORT = listener.getsockname()[1]
URL = f"http://127.0.0.1:{PORT}"


def wait_until(is_ready):
    while True:
        with contextlib.suppress(OSError):
            if is_ready():
                return
        time.sleep(0.1)


def trace_and_export():
    import openai_chat_agent
    from openinference.instrumentation.openai import OpenAIInstrumentor
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from phoenix.client import Client

    wait_until(lambda: socket.create_connection(("127.0.0.1", PORT)).close() is None)
    provider = TracerProvider()
    for exporter in (OTLPSpanExporter(), OTLPSpanExporter(f"{URL}/v1/traces")):
        provider.add_span_processor(SimpleSpanProcessor(exporter))
    OpenAIInstrumentor().instrument(tracer_provider=provider)
    attributes = {"openinference.span.kind": "AGENT", "session.id": "ticket-42"}
    with provider.get_tracer("shop").start_as_current_span("refund_agent", attributes=attributes) as root:
        openai_chat_agent.main()

    spans = Client(base_url=URL).spans
    # The root is sent last.
    wait_until(lambda: any(span["name"] == "refund_agent" for span in spans.get_spans(project_identifier="default")))
    Path("id").write_text(f"{root.get_span_context().trace_id:032x}")
    Path("spans.json").write_text(json.dumps(spans.get_spans(project_identifier="default")))
    frame = spans.get_spans_dataframe(project_identifier="default")
    frame.to_json("rows.jsonl", orient="records", lines=True, date_format="iso", date_unit="us")
    frame.to_json("columns.json", date_format="iso")
    frame.to_parquet("spans.parquet")


def run_and_exit():
    try:
        trace_and_export()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    sys.stdout.flush()
    os._exit(0)


def main():
    os.environ.update(PHOENIX_HOST="127.0.0.1", PHOENIX_PORT=str(PORT))
    import phoenix.server.app
    import phoenix.server.main

    # Its gRPC port would listen on every interface.
    phoenix.server.app.GrpcServer = lambda *_, **__: contextlib.nullcontext()
    threading.Thread(target=run_and_exit).start()
    sys.argv[1:] = ["serve"]
    phoenix.server.main.main()


main()
