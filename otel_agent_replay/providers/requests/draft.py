"""A prompt on its way into a request. Whatever a writer does not take from it is reported as omitted."""

from collections.abc import Callable, Container, Iterable
from typing import Any

from otel_agent_replay.model.messages import SYSTEM_ROLES, Message, Part, Prompt, parts_of
from otel_agent_replay.providers import parts
from otel_agent_replay.providers.requests import history

# These say how an answer is delivered, or hold an API's default.
_NO_EFFECT = {"request.stream": (True, False), "request.api": ("responses",), "request.choice.count": (1,)} | {
    "request.frequency_penalty": (0,),
    "request.presence_penalty": (0,),
    "request.parallel_tool_calls": (True,),
    "request.tool_choice": ("auto",),
    "output.type": ("text",),
}


class Draft:
    def __init__(self, prompt: Prompt, provider: str) -> None:
        self.model, self.provider = prompt.model or "", provider
        system = Message(role="system", parts=prompt.system_instructions)
        self.messages = history.normalize([system, *prompt.messages], has_short_ids=provider == "mistral_ai")
        self._tools = prompt.tools
        self._settings = {
            name: value for name, value in prompt.parameters.items() if value not in _NO_EFFECT.get(name, ())
        }
        self._omitted = [f"the argument {name}" for name in parts.as_list(self.take("request.unknown"))]

    def omit(self, description: str) -> None:
        self._omitted.append(description)

    def omitted(self) -> list[str]:
        settings = (f"the setting {name.removeprefix('request.')}" for name in self._settings)
        return list(dict.fromkeys([*self._omitted, *settings]))

    def take(self, name: str, allowed: Container[Any] | None = None) -> Any:
        """Return a setting, or None if it is unset or the API does not allow its value."""
        return self._settings.pop(name, None) if allowed is None or self._settings.get(name) in allowed else None

    def take_as(self, **names: str) -> dict[str, Any]:
        """Return settings under an API's names. `names` maps those to the conventions' names after `request.`."""
        return parts.present({api_name: self.take(f"request.{name}") for api_name, name in names.items()})

    def take_schema(self) -> dict[str, Any] | None:
        """Return the output's `schema`, with any `name`, `description` and `strict`."""
        match self._settings.get("output.schema"):
            case {"schema": dict()}:
                self.take("output.type")
                return dict(self.take("output.schema"))
        return None

    def take_json_mode(self) -> bool:
        """Return whether the output must be JSON of any shape."""
        return bool(self.take("output.type", ["json"]))

    def take_tool_choice(self, modes: dict[str, Any], named: Callable[[str], Any]) -> Any:
        """Return the tool choice as the API's value for its mode, or as `named` writes a tool's name."""
        match self._settings.get("request.tool_choice"):
            case {"name": str(name)}:
                self.take("request.tool_choice")
                return named(name)
        return modes.get(self.take("request.tool_choice", list(modes)))

    def functions(self, schema_key: str, *, has_strict: bool = True) -> list[dict[str, Any]]:
        """Return the definitions of the function tools."""
        strict = parts.as_list(self.take("request.strict_tools")) if has_strict else []
        if not self._tools and parts_of(self.messages, "tool_call"):
            self.omit("tool definitions, of which this call has none")
        definitions = []
        for tool in self._tools:
            if tool.get("type", "function") != "function":
                self.omit(f"the provider's tool {tool.get('name')}")
                continue
            schema = tool.get("parameters") or {"type": "object", "properties": {}}
            optional = {"description": tool.get("description") or None, "strict": tool["name"] in strict or None}
            definitions.append({"name": tool["name"], schema_key: schema, **parts.present(optional)})
        return definitions

    def blocks(self, message_parts: Iterable[Part], write_part: Callable[[Part], Any]) -> list[Any]:
        """Return the parts as `write_part` writes them. It returns None for one that the API cannot hold."""
        written = []
        for part in message_parts:
            if (block := write_part(part)) is None:
                self.omit(_describe(part))
            else:
                written.append(block)
        return written

    def system_texts(self) -> list[str]:
        """Return the instructions, for an API that keeps them apart from the messages."""
        system = (part for message in self.messages if message["role"] in SYSTEM_ROLES for part in message["parts"])
        return self.blocks(system, lambda part: part["content"] if part["type"] == "text" else None)

    def turns(self, write_part: Callable[[Part], Any]) -> list[tuple[str, list[Any]]]:
        """Return the alternating `user` and `assistant` turns, each with its blocks."""
        turns: list[tuple[str, list[Any]]] = []
        for message in self.messages:
            if message["role"] not in SYSTEM_ROLES and (blocks := self.blocks(message["parts"], write_part)):
                role = "assistant" if message["role"] == "assistant" else "user"
                turns.append((role, turns.pop()[1] + blocks if turns and turns[-1][0] == role else blocks))
        return turns


def _describe(part: Part) -> str:
    match part["type"]:
        case "reasoning":
            return "the model's earlier reasoning"
        case "blob" | "uri" | "file" as kind:
            source = {"blob": "inline", "uri": "linked", "file": "uploaded"}[kind]
            return f"the {source} {part.get('modality')}" + (f" ({part['mime_type']})" if part.get("mime_type") else "")
    return f"a part of type {part['type']}"
