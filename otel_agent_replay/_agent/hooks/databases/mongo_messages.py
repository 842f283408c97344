"""MongoDB's wire messages as plain documents and back."""

import struct
from typing import Any

import bson
from pymongo import _csot
from pymongo.compression_support import decompress
from pymongo.message import _OpMsg

Document = dict[str, Any]

_HEADER_SIZE, _OP_COMPRESSED = 16, 2012
_BODY_SECTION = 0
# These decode any document without loss.
_CODEC: Any = bson.CodecOptions(
    datetime_conversion=bson.DatetimeConversion.DATETIME_AUTO, unicode_decode_error_handler="replace"
)
# These depend on the client's earlier commands, or on which server it chose.
_SESSION_FIELDS = ("$clusterTime", "$readPreference", "lsid", "recoveryToken", "txnNumber")
# The order of these documents' keys has a meaning. That of any others is not compared.
_ORDERED = frozenset(("$sort", "hint", "key", "sort", "sortBy"))


def _payload(message: bytes) -> bytes:
    """Return an OP_MSG's flags and sections."""
    if struct.unpack_from("<i", message, _HEADER_SIZE - 4)[0] != _OP_COMPRESSED:
        return message[_HEADER_SIZE:]
    size, compressor = struct.unpack_from("<4xiB", message, _HEADER_SIZE)
    arguments: list[Any] = [message[_HEADER_SIZE + 9 :], compressor, size]  # Older releases take no size.
    return bytes(decompress(*arguments[: decompress.__code__.co_argcount]))


def command(message: bytes) -> Document:
    """Return the command in a message, without what differs between two executions of the same code."""
    payload, position = _payload(message), 4
    document: Document = {}
    while position < len(payload):
        kind, size = struct.unpack_from("<Bi", payload, position)
        section = payload[position + 1 : position + 1 + size]
        position += 1 + size
        if kind == _BODY_SECTION:
            document = bson.decode(section, _CODEC) | document
        else:
            name, _, sequence = section[4:].partition(b"\0")
            document[name.decode()] = bson.decode_all(sequence, _CODEC)
    for field in _SESSION_FIELDS:
        document.pop(field, None)
    if _csot.get_timeout():  # It is what remains of the time.
        document.pop("maxTimeMS", None)
    if concern := {name: value for name, value in document.pop("readConcern", {}).items() if name == "level"}:
        document["readConcern"] = concern
    return {name: _keeping_order(name, value) for name, value in document.items()}


def _keeping_order(name: str, value: Any) -> Any:
    if type(value) is list:
        return [_keeping_order("", item) for item in value]
    if type(value) is not dict:
        return value
    fields = {key: _keeping_order(key, item) for key, item in value.items()}
    return [{key: item} for key, item in fields.items()] if name in _ORDERED and len(fields) > 1 else fields


def expects_reply(message: bytes) -> bool:
    return not _payload(message)[0] & _OpMsg.MORE_TO_COME


def serialize(reply: Any) -> Document:
    output = {"reply": bson.decode(bytes(reply.payload_document), _CODEC)}
    return output | ({"more_to_come": True} if reply.more_to_come else {})


def restore(output: Document) -> Any:
    # `encode` would move a top-level `_id` to the front, and does not do so in a nested document.
    nested = bson.encode({"": output["reply"]}, codec_options=_CODEC)
    return _OpMsg(_OpMsg.MORE_TO_COME if output.get("more_to_come") else 0, nested[6:-1])
