"""Which captures there are, by their folder in tests/captures."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Case:
    environment: str
    program: str
    setups: list[str]  # Functions or instrumentors, as programs/instrumenting.py takes them.
    env: dict[str, str] = field(default_factory=dict)
    faults: dict[int | str, int] = field(default_factory=dict)
    crashes: bool = False


_SHOP_DOWN = {"/orders/A-1001": 503}
_CONTENT = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}
_OFFICIAL = "opentelemetry.instrumentation.genai"
_CLAUDE = {"MODEL": "anthropic/claude-haiku-4-5"}
_LATEST = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
_NO_SDK_SPANS = {"ANTHROPIC_OPEN_TELEMETRY": "false"}
_LOGGED_CONTENT = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
_BEDROCK_SETUPS = {
    "botocore": ["logging", "opentelemetry.instrumentation.botocore:BotocoreInstrumentor"],
    "traceloop": ["opentelemetry.instrumentation.bedrock:BedrockInstrumentor"],
    "openinference": ["openinference.instrumentation.bedrock:BedrockInstrumentor"],
}


def _troubles(dialect, environment, env, chat, graph, agents=None):
    def case(program, setups, **more):
        return Case(environment, f"{program}_agent", setups, env, **more)

    cases = {
        "refused": case("openai_chat", [chat], faults={2: 400}, crashes=True),
        "outage": case("openai_chat", [chat], faults={2: 500, 3: 500, 4: 500}, crashes=True),
        "sdk_retries": case("openai_chat", [chat], faults={2: 429, 3: 500}),
        "own_retries": case("retrying", [chat], faults={2: 429, 3: 500}),
        "tool_crash": case("langgraph", [graph], faults=_SHOP_DOWN, crashes=True),
        "image": case("image", [chat]),
    }
    if agents:
        cases["tool_error"] = case("openai_agents", agents, faults=_SHOP_DOWN)
        cases["handoff"] = case("handoff", agents)
    return {f"troubles/{dialect}__{trouble}": case for trouble, case in cases.items()}


def _named(environment, **cases):
    return {
        f"{environment}/{name}": Case(environment, f"{program}_agent", setups, **(more[0] if more else {}))
        for name, (program, setups, *more) in cases.items()
    }


CASES = {
    **_troubles(
        "otel_genai",
        "official",
        _CONTENT,
        chat=f"{_OFFICIAL}.openai:OpenAIInstrumentor",
        graph=f"{_OFFICIAL}.langchain:LangChainInstrumentor",
        agents=[f"{_OFFICIAL}.openai_agents:OpenAIAgentsInstrumentor", f"{_OFFICIAL}.openai:OpenAIInstrumentor"],
    ),
    **_troubles(
        "openinference",
        "openinference",
        {},
        chat="openinference.instrumentation.openai:OpenAIInstrumentor",
        graph="openinference.instrumentation.langchain:LangChainInstrumentor",
        agents=["openinference.instrumentation.openai_agents:OpenAIAgentsInstrumentor"],
    ),
    **_troubles(
        "traceloop",
        "traceloop",
        {},
        chat="opentelemetry.instrumentation.openai:OpenAIInstrumentor",
        graph="opentelemetry.instrumentation.langchain:LangchainInstrumentor",
    ),
    **_named(
        "mlflow",
        openai_chat=("openai_chat", ["mlflow:openai"]),
        decorated=("openai_chat", ["mlflow:openai", "mlflow_decorators"]),
        responses_stream=("openai_responses_stream", ["mlflow:openai"]),
        langgraph=("langgraph", ["mlflow:langchain"]),
        langchain_rag=("langchain_rag", ["mlflow:langchain"]),
        openai_agents=("openai_agents", ["mlflow:openai"]),
        anthropic_stream=("anthropic_stream", ["mlflow:anthropic", "mlflow_decorators"]),
        anthropic=("anthropic", ["mlflow:anthropic"]),
        google_genai=("google_genai", ["mlflow:gemini"]),
        semconv=(
            "openai_chat",
            ["mlflow:openai", "mlflow_decorators"],
            {"env": {"MLFLOW_ENABLE_OTEL_GENAI_SEMCONV": "true"}},
        ),
        own_retries=("retrying", ["mlflow:openai"], {"faults": {2: 429, 3: 500}}),
        tool_crash=("langgraph", ["mlflow:langchain"], {"faults": _SHOP_DOWN, "crashes": True}),
        image=("image", ["mlflow:openai"]),
        inline_image=("image", ["mlflow:openai"], {"env": {"MLFLOW_TRACE_EXTRACT_ATTACHMENTS": "false"}}),
    ),
    **_named(
        "langfuse",
        openai_chat=("openai_chat", ["langfuse_openai"]),
        decorated=("openai_chat", ["langfuse_openai", "langfuse_decorators"]),
        responses_stream=("openai_responses_stream", ["langfuse_openai"]),
        langgraph=("langgraph", ["langfuse_callback"]),
        langchain_rag=("langchain_rag", ["langfuse_callback"]),
        bare_tools=(
            "openai_chat",
            ["langfuse_openai", "langfuse_decorators"],
            {"env": {"LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED": "false"}},
        ),
        masked=("openai_chat", ["langfuse_mask", "langfuse_openai", "langfuse_decorators"]),
        own_retries=("retrying", ["langfuse_openai"], {"faults": {2: 429, 3: 500}}),
        tool_crash=("langgraph", ["langfuse_callback"], {"faults": _SHOP_DOWN, "crashes": True}),
        image=("image", ["langfuse_openai"]),
        inline_image=("image", ["langfuse_openai"], {"env": {"LANGFUSE_MEDIA_UPLOAD_ENABLED": "false"}}),
    ),
    **_named(
        "litellm",
        lone_calls=("litellm", ["litellm_callback"]),
        shared_span=("litellm", ["litellm_callback", "root_span"]),
        shared_span_claude=("litellm", ["litellm_callback", "root_span"], {"env": _CLAUDE}),
        lone_streams=("litellm", ["litellm_callback"], {"env": {"STREAM": "1"}}),
        shared_span_latest=("litellm", ["litellm_callback", "root_span"], {"env": _LATEST}),
        shared_span_refused=("litellm", ["litellm_callback", "root_span"], {"faults": {2: 400}, "crashes": True}),
        request_spans=(
            "litellm",
            ["litellm_callback", "root_span"],
            {"env": {"USE_OTEL_LITELLM_REQUEST_SPAN": "true", "ASYNC": "1"}},
        ),
        v2=("litellm", ["litellm_callback"], {"env": {"LITELLM_OTEL_V2": "true", "ASYNC": "1", **_CONTENT}}),
    ),
    **_named(
        "logfire",
        openai_chat=("openai_chat", ["logfire_sdks"]),
        chat_stream=("openai_chat_stream", ["logfire_sdks", "root_span"]),
        responses_stream=("openai_responses_stream", ["logfire_sdks"]),
        anthropic_stream=("anthropic_stream", ["logfire_sdks", "root_span"], {"env": _NO_SDK_SPANS}),
        agents=("openai_agents", ["logfire_agents"]),
        only_new_messages=("pydantic_ai", ["pydantic_ai_without_history"]),
        first_format=("openai_chat_stream", ["logfire_sdks", "root_span"], {"env": {"FIRST_FORMAT": "1"}}),
        first_format_responses=("openai_responses_stream", ["logfire_sdks"], {"env": {"FIRST_FORMAT": "1"}}),
        first_format_anthropic=("anthropic", ["logfire_sdks"], {"env": {"FIRST_FORMAT": "1", **_NO_SDK_SPANS}}),
    ),
    **_named(
        "openlit",
        openai_chat=("openai_chat", ["openlit_sdks"]),
        chat_stream=("openai_chat_stream", ["openlit_sdks", "root_span"]),
        responses_stream=("openai_responses_stream", ["openlit_sdks", "root_span"]),
        anthropic=("anthropic", ["openlit_sdks", "root_span"]),
        anthropic_stream=("anthropic_stream", ["openlit_sdks", "root_span"]),
        bedrock=("bedrock", ["openlit_sdks", "root_span"]),
    ),
    **_named(
        "monocle",
        openai_chat=("openai_chat", ["monocle_sdks"]),
        semconv=("openai_chat", ["monocle_sdks"], {"env": {"EXPORTER": "otlp-genai-semconv"}}),
        chat_stream=("openai_chat_stream", ["monocle_sdks"]),
        responses_stream=("openai_responses_stream", ["monocle_sdks"]),
        anthropic=("anthropic", ["monocle_sdks"], {"env": _NO_SDK_SPANS}),
        langgraph=("langgraph", ["monocle_sdks"]),
        bedrock=("bedrock", ["monocle_sdks"]),
    ),
    **_named(
        "autogen",
        alone=("autogen", ["tracing"]),
        with_openai=("autogen", [f"{_OFFICIAL}.openai:OpenAIInstrumentor"], {"env": _CONTENT}),
    ),
    **{
        f"bedrock/{name}__{api}": Case("bedrock", "bedrock_agent", setups, {"API": api, **_LOGGED_CONTENT})
        for name, setups in _BEDROCK_SETUPS.items()
        for api in ("converse", "converse_stream", "invoke_model")
    },
}
# Past the 32,000 characters of an image that OpenInference keeps.
CASES["troubles/openinference__big_image"] = replace(CASES["troubles/openinference__image"], env={"PHOTO_SIDE": "160"})
CASES["troubles/traceloop__inline_image"] = Case("traceloop", "image_agent", ["traceloop_keeping_images"])

# The captures that cannot be replayed, each with a word of the remedy that a user must be told.
LACKING = {
    "troubles/openinference__big_image": "OPENINFERENCE_BASE64_IMAGE_MAX_LENGTH",
    "troubles/traceloop__image": "upload_base64_image=None",
    "mlflow/anthropic_stream": "no model call",
    "mlflow/image": "MLFLOW_TRACE_EXTRACT_ATTACHMENTS=false",
    "langfuse/image": "LANGFUSE_MEDIA_UPLOAD_ENABLED=false",
    "langfuse/masked": "`mask`",
    "litellm/shared_span_latest": "USE_OTEL_LITELLM_REQUEST_SPAN=true",
    "openlit/responses_stream": "`otr run`",
    "openlit/bedrock": "`otr run`",
    "monocle/bedrock": "`otr run`",
    "autogen/alone": "instrument the model's SDK",
}
