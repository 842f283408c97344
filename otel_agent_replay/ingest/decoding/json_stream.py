"""A streaming JSON reader. The caller steps through the outer levels, and `json` parses the values inside."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from otel_agent_replay.ingest.decoding.signals import (
    MAX_MESSAGE_BYTES,
    MAX_VALUES,
    TOO_DEEP,
    TOO_DENSE,
    TOO_LONG,
    BadRecord,
)

_CHUNK = 2**18
# Beyond these, even finding the end of a value takes too long.
_MAX_SKIP_DEPTH, _MAX_SKIP_VALUES = 50_000, 4 * MAX_VALUES
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_TOKEN = re.compile(r'"[^"\\]*+(?>\\.[^"\\]*+)*+(?P<closed>")?|[\[\]{},]', re.DOTALL)
_PARSER = json.JSONDecoder(strict=False)
_LONG_NUMBER_PARSER = json.JSONDecoder(
    strict=False, parse_int=lambda digits: digits if len(digits) > 400 else int(digits)
)


def _escape_invalid_bytes(error: Any) -> tuple[str, int]:
    """Replace bytes that are not valid text with escapes that survive inside a JSON string."""
    return "".join(f"\\\\x{byte:02x}" for byte in error.object[error.start : error.end]), error.end


codecs.register_error("otr-json", _escape_invalid_bytes)


class NotJson(ValueError):
    """A syntax error. `position` counts characters from the start of the stream."""

    def __init__(self, reason: str, position: int) -> None:
        super().__init__(reason)
        self.position = position


class JsonStream:
    def __init__(self, source: IO[bytes]) -> None:
        head = source.read(4)
        self._source = source
        self._decoder = codecs.getincrementaldecoder(json.detect_encoding(head))("otr-json")
        self._text = self._decoder.decode(head)  # A window on the stream.
        self._offset = 0
        self._dropped = 0
        self._line_offset, self._line = 0, 1  # An offset in the window, and its line number.

    @property
    def position(self) -> int:
        return self._dropped + self._offset

    def line(self, position: int) -> int:
        """Return the line number of a position. It is exact if the position is still in the window."""
        offset = max(position - self._dropped, 0)
        self._line += self._text.count("\n", self._line_offset, offset) - self._text.count(
            "\n", offset, self._line_offset
        )
        self._line_offset = offset
        return self._line

    def peek(self) -> str:
        """Return the next character that is not white space, or an empty string at the end."""
        while not (match := _NOT_SPACE.search(self._text, self._offset)):
            self._offset = len(self._text)
            if not self._extend():
                return ""
        self._offset = match.start()
        return match[0]

    def items(self) -> Iterator[None]:
        """Yield before each item of an array. The caller must then read the item."""
        return self._elements("[", "]")

    def members(self) -> Iterator[str]:
        """Yield each key of an object. The caller must then read its value."""
        for _ in self._elements("{", "}"):
            if self.peek() != '"':
                raise self._expected("a key in double quotes")
            key = self.value()
            self._expect(":")
            yield key

    def value(self) -> Any:
        """Read the next value. One that exceeds a limit is skipped, and a `BadRecord` is returned in its place."""
        self.peek()
        if len(self._text) - self._offset < 64:  # A number that the window cuts would still parse.
            self._extend()
        if len(self._text) - self._offset <= 4 * _CHUNK:
            try:
                value, end = _PARSER.raw_decode(self._text, self._offset)
                if end < len(self._text):
                    self._offset = end
                    return value
            except json.JSONDecodeError as error:
                if error.pos < len(self._text) - 16 and not error.msg.startswith("Unterminated"):
                    raise self._invalid(error) from None
            except (RecursionError, ValueError):
                pass
        length, values = self._measure()
        if values > MAX_VALUES:
            self._offset += length
            return BadRecord(TOO_DENSE)
        try:
            value, self._offset = _LONG_NUMBER_PARSER.raw_decode(self._text, self._offset)
        except json.JSONDecodeError as error:
            raise self._invalid(error) from None
        except RecursionError:
            value, self._offset = BadRecord(TOO_DEEP), self._offset + length
        if self._offset > 4 * _CHUNK:
            self._drop()
        return value

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Match a short pattern at this position."""
        if len(self._text) - self._offset < 256:
            self._extend()
        return pattern.match(self._text, self._offset)

    def skip(self, pattern: re.Pattern[str]) -> bool:
        """Move past a short pattern, and return whether it is here."""
        if match := self.match(pattern):
            self._offset = match.end()
        return bool(match)

    def skip_to(self, pattern: re.Pattern[str], position: int) -> None:
        """Move to the first match from `position` on, or to the end. That may be back, within the window."""
        self._offset = max(position - self._dropped, 0)
        while not (match := pattern.search(self._text, self._offset)):
            self._offset = max(self._offset, len(self._text) - 64)
            if not self._extend():
                break
        self._offset = match.start() if match else len(self._text)

    def _elements(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._offset += 1
                yield
        self._expect(closing)

    def _expect(self, character: str) -> None:
        if self.peek() != character:
            raise self._expected(repr(character))
        self._offset += 1

    def _measure(self) -> tuple[int, int]:
        """Read all of the next value into the window. Return its length and the number of values in it."""
        depth = length = values = 0
        while True:
            token = _TOKEN.search(self._text, self._offset + length)
            if not token or (token.lastgroup is None and self._text[token.start()] == '"'):
                buffered = len(self._text) - self._offset
                if buffered > MAX_MESSAGE_BYTES:
                    raise NotJson(TOO_LONG, self.position)
                if self._extend(max(_CHUNK, buffered // 2)):
                    continue
                return len(self._text) - self._offset, values
            character, length = self._text[token.start()], token.end() - self._offset
            depth += (character in "[{") - (character in "]}")
            if depth <= 0:
                return length, values
            values += character in "[{,"
            if depth > _MAX_SKIP_DEPTH or values > _MAX_SKIP_VALUES:
                raise NotJson(TOO_DEEP if depth > _MAX_SKIP_DEPTH else TOO_DENSE, self.position)

    def _extend(self, size: int = _CHUNK) -> bool:
        raw = self._source.read(size)
        self._drop()
        self._text += self._decoder.decode(raw, final=not raw)
        return bool(raw)

    def _drop(self) -> None:
        """Discard the text that has been read, except for a margin in which to go back after an error."""
        if (count := self._offset - 2 * _CHUNK) > 0:
            self.line(self._dropped + count)
            self._text, self._line_offset = self._text[count:], 0
            self._dropped += count
            self._offset -= count

    def _expected(self, what: str) -> NotJson:
        return NotJson(f"expecting {what}" if self.peek() else "it is cut short", self.position)

    def _invalid(self, error: json.JSONDecodeError) -> NotJson:
        is_truncated = error.msg.startswith("Unterminated") or error.pos >= len(self._text)
        return NotJson("it is cut short" if is_truncated else error.msg.lower(), self._dropped + error.pos)
