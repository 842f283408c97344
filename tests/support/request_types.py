"""Checks the body of a request against its SDK's own types. An unknown field or value fails."""

import collections.abc
import json
import types
import typing
import warnings
from functools import cache

import typing_extensions


def check(api, body):
    {
        "openai_chat": _openai_chat,
        "openai_responses": _openai_responses,
        "anthropic_messages": _anthropic,
        "gemini": _gemini,
        "bedrock_converse": _converse,
    }[api](json.loads(json.dumps(body)))


def _openai_chat(body):
    from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming

    assert not (fault := _fault(CompletionCreateParamsNonStreaming, body, "body")), fault


def _openai_responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

    assert not (fault := _fault(ResponseCreateParamsNonStreaming, body, "body")), fault


def _anthropic(body):
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

    assert not (fault := _fault(MessageCreateParamsNonStreaming, body, "body")), fault


def _gemini(body):
    from google.genai import types as genai

    fields = {
        "contents": genai.Content,
        "systemInstruction": genai.Content,
        "tools": genai.Tool,
        "toolConfig": genai.ToolConfig,
        "generationConfig": genai.GenerationConfig,
    }
    assert body["contents"] and body.keys() <= fields.keys()
    with warnings.catch_warnings(action="error"):  # The SDK only warns of an unknown enum value.
        for name, value in body.items():
            for item in value if isinstance(value, list) else [value]:
                fields[name].model_validate_json(json.dumps(item))


def _converse(body):
    from botocore.validate import validate_parameters

    validate_parameters({"modelId": "m", **body}, _converse_shape())
    _check_enums(_converse_shape(), body)


@cache
def _converse_shape():
    from botocore.session import Session

    return Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def _check_enums(shape, value):
    """botocore leaves these to the service."""
    if shape.type_name == "list":
        for item in value:
            _check_enums(shape.member, item)
    elif shape.type_name == "structure" and not shape.is_document_type:
        for name, item in value.items():
            _check_enums(shape.members[name], item)
    else:
        assert value in shape.metadata.get("enum", [value]), value


@cache
def _hints(typed_dict):
    return typing_extensions.get_type_hints(typed_dict, include_extras=True)


def _fault(hint, value, path):
    """Return what is wrong with a value, or None. pydantic would not look inside the SDKs' `Iterable` fields."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _fault(arguments[0], value, path)
    if isinstance(hint, typing_extensions.TypeAliasType):
        return _fault(hint.__value__, value, path)
    if origin in (typing.Union, types.UnionType):
        faults = [_fault(choice, value, path) for choice in arguments]
        return max(faults, key=lambda fault: fault.partition(":")[0].count(".")) if all(faults) else None
    if typing_extensions.is_typeddict(hint) and isinstance(value, dict):
        hints = _hints(hint)
        required = {name for name, field in hints.items() if typing.get_origin(field) is typing.Required}
        if wrong := (value.keys() - hints.keys()) | (required - value.keys()):
            return f"{path}: {hint.__name__} lacks or does not take {wrong}"
        return next(filter(None, (_fault(hints[name], item, f"{path}.{name}") for name, item in value.items())), None)
    if origin is typing.Literal:
        is_right = value in arguments
    elif origin is dict:
        is_right = isinstance(value, dict)
    elif origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        if is_right := isinstance(value, list):
            return next(filter(None, (_fault(arguments[0], item, f"{path}.{n}") for n, item in enumerate(value))), None)
    else:
        is_right = hint is object or type(value) is hint or (hint is float and type(value) is int)
    return None if is_right else f"{path}: {value!r:.80} is not {hint!r:.80}"
