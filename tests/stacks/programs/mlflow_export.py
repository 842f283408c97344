"""Traces an agent with MLflow, into a local store and over OTLP, and exports the trace with MLflow's client."""

from pathlib import Path

import mlflow
import openai_chat_agent

mlflow.openai.autolog()


@mlflow.trace(span_type="AGENT")
def refund_agent():
    mlflow.update_current_trace(metadata={"mlflow.trace.session": "ticket-42"})
    openai_chat_agent.main()


refund_agent()
mlflow.flush_trace_async_logging()
trace_id = mlflow.get_last_active_trace_id()
Path("id").write_text(trace_id)
Path("trace.json").write_text(mlflow.get_trace(trace_id).to_json(), encoding="utf-8")
mlflow.search_traces().to_json("rows.jsonl", orient="records", lines=True, default_handler=str)
