"""The formats in which bytes can hide a text: compression, and UTF-16."""

import codecs
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, Protocol

from otel_agent_replay.model import lazy_regex

GZIP_MAGIC, ZLIB_MAGIC = b"\x1f\x8b\x08", rb"x[\x01^\x9c\xda]"
_HAS_CHECKSUM, _HAS_EXTRA, _HAS_NAME, _HAS_COMMENT = 2, 4, 8, 16
# By zlib's second byte, and by gzip's ninth.
_LEVELS = {0x01: 1, 0x5E: 5, 0xDA: 9, 4: 1, 2: 9}
_UNITS = {
    "utf-16-le": lazy_regex.pattern(rb"(?s)(?>(?:[^\0-\x08].|.[^\0])*)"),
    "utf-16-be": lazy_regex.pattern(rb"(?s)(?>(?:.[^\0-\x08]|[^\0].)*)"),
}


class Decoder(Protocol):
    """The interface of `bz2.BZ2Decompressor`. It raises OSError for damaged data."""

    eof: bool
    needs_input: bool
    unused_data: bytes

    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class Format(NamedTuple):
    # A pattern for the start of a stream.
    magic: bytes
    # Makes the decoder of what follows the header.
    decoder: Callable[[], Decoder]
    # Takes the start of the original stream, and other content.
    encode: Callable[[bytes, Iterable[bytes]], Iterator[bytes]]
    header: Callable[[bytes], bytes] = lambda start: b""
    trailer_size: int = 0
    # Whether it has no mark at its end.
    is_open_ended: bool = False


class _Inflater:
    """It ignores the checksum, which would hide damaged content."""

    def __init__(self) -> None:
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        try:
            output = self._inflater.decompress(self._inflater.unconsumed_tail + data, max_length)
        except zlib.error as error:
            raise OSError(error) from None
        self.eof, self.unused_data = self._inflater.eof, self._inflater.unused_data
        self.needs_input = len(output) < max_length
        return output


class _XzDecoder:
    def __init__(self) -> None:
        import lzma

        self._decoder, self._error = lzma.LZMADecompressor(), lzma.LZMAError
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        decoder = self._decoder
        try:
            output = decoder.decompress(data, max_length)
        except self._error as error:
            raise OSError(error) from None
        self.eof, self.needs_input, self.unused_data = decoder.eof, decoder.needs_input, decoder.unused_data
        return output


class _Utf16Decoder:
    """Converts text to UTF-8, as far as a control character, where binary data begins."""

    def __init__(self, encoding: str) -> None:
        self._units, self._decoder = _UNITS[encoding], codecs.getincrementaldecoder(encoding)("surrogatepass")
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        data = self.unused_data + data
        end = next(self._units.finditer(data)).end()
        self.eof, self.unused_data = len(data) - end > 1, data[end:]
        return self._decoder.decode(data[:end]).encode(errors="surrogatepass")


def _gzip_header(start: bytes) -> bytes:
    end, flags = 10, start[3]
    if flags & _HAS_EXTRA:
        end += 2 + int.from_bytes(start[end : end + 2], "little")
    for flag in (_HAS_NAME, _HAS_COMMENT):
        if flags & flag:
            end = start.find(b"\0", end) + 1 or len(start)
    return start[: end + (flags & _HAS_CHECKSUM)]


def _deflate(start: bytes, content: Iterable[bytes]) -> Iterator[bytes]:
    is_gzip = start.startswith(GZIP_MAGIC)
    level = _LEVELS.get(start[8 if is_gzip else 1], zlib.Z_DEFAULT_COMPRESSION)
    compressor = zlib.compressobj(level, wbits=-zlib.MAX_WBITS)
    update, checksum, size = (zlib.crc32, 0, 0) if is_gzip else (zlib.adler32, 1, 0)
    yield _gzip_header(start) if is_gzip else start[:2]
    for chunk in content:
        checksum, size = update(chunk, checksum), size + len(chunk)
        yield compressor.compress(chunk)
    yield compressor.flush()
    yield (checksum | (size % 2**32) << 32).to_bytes(8, "little") if is_gzip else checksum.to_bytes(4)


def _compress(compressor: Any, content: Iterable[bytes]) -> Iterator[bytes]:
    yield from map(compressor.compress, content)
    yield compressor.flush()


def _utf16(encoding: str, magic: bytes) -> Format:
    def encode(start: bytes, content: Iterable[bytes]) -> Iterator[bytes]:
        texts = codecs.iterdecode(content, "utf-8", "surrogatepass")
        return (text.encode(encoding, "surrogatepass") for text in texts)

    return Format(magic, partial(_Utf16Decoder, encoding), encode, is_open_ended=True)


_FORMATS = (
    Format(GZIP_MAGIC + b".{7}", _Inflater, _deflate, _gzip_header, trailer_size=8),
    Format(ZLIB_MAGIC, _Inflater, _deflate, lambda start: start[:2], trailer_size=4),
    Format(
        rb"BZh[1-9]1AY&SY",
        lambda: import_module("bz2").BZ2Decompressor(),
        lambda start, content: _compress(import_module("bz2").BZ2Compressor(int(start[3:4])), content),
    ),
    Format(rb"\xfd7zXZ\0", _XzDecoder, lambda _, content: _compress(import_module("lzma").LZMACompressor(), content)),
    _utf16("utf-16-le", rb"\xff\xfe(?:..){0,64}?(?:[\t-~]\0){4}|(?:[\t-~]\0){8}"),
    _utf16("utf-16-be", rb"\xfe\xff(?:..){0,64}?(?:\0[\t-~]){4}|(?:\0[\t-~]){8}"),
)
_MAGIC = lazy_regex.pattern(b"(?s)" + b"|".join(b"(%b)" % one.magic for one in _FORMATS))


def identify(data: bytes, offset: int = 0) -> Format | None:
    match = _MAGIC.match(data, offset)
    return _FORMATS[match.lastindex - 1] if match and match.lastindex else None
