"""Images, documents and other media in a prompt."""

import base64
import mimetypes

from otel_agent_replay.model.messages import Part

TYPES = ("blob", "uri", "file")
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"

# By the start of the content, in base64.
_MAGIC = {"iVBORw": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif", "JVBER": PDF}


def with_mime_type(part: Part) -> Part:
    """Return the part with its media type and its modality, as far as either can be told."""
    content = str(part.get("content") or "")
    by_content = next((mime_type for start, mime_type in _MAGIC.items() if content.startswith(start)), None)
    by_name = mimetypes.guess_type(str(part.get("uri") or "").partition("?")[0])[0]
    mime_type = by_content or part.get("mime_type") or by_name
    family = str(mime_type or part.get("modality")).partition("/")[0]
    return part | {"mime_type": mime_type, "modality": family if family in ("image", "audio", "video") else "document"}


def url(part: Part) -> str | None:
    """Return a part's data URL or web address, or None if it has neither."""
    if part["type"] == "blob":
        return f"data:{part['mime_type']};base64,{part.get('content')}" if part["mime_type"] else None
    return part["uri"] if str(part.get("uri")).startswith(("https://", "http://")) else None


def text(part: Part) -> str | None:
    """Return the content of an inline text document, or None for any other part."""
    mime_type = part.get("mime_type") or ""
    if part["type"] != "blob" or not (mime_type.startswith("text/") or mime_type == "application/json"):
        return None
    try:
        return base64.b64decode(part["content"]).decode()
    except ValueError:
        return None


def file_name(part: Part) -> str:
    """Return a name for a document. A trace keeps none, and some APIs tell the format by it."""
    return "document" + (mimetypes.guess_extension(part["mime_type"] or "") or "")
