"""What a file that cannot be imported seems to be, judged by its first bytes."""

import json
import re

from otel_agent_replay.ingest.files.results import Unrecognized

_KEY = re.compile(r'"(\w{1,40})"\s*:')
_SIGNS = {
    r"\A\s*\Z": "empty",
    r"\APK\x03\x04": "a ZIP archive, which must be unpacked first",
    r"(?s)\A.{257}ustar": "a tar archive, which must be unpacked first",
    r"\A(?:BZh\d|.7zXZ)": "compressed with bzip2 or xz, and must be decompressed first",
    r"\ASQLite format": "an SQLite database, from which its tool must export the traces",
    r"\Aversion https://git-lfs": "a Git LFS pointer, whose content `git lfs pull` fetches",
    r"\A\s*<": "HTML or XML",
    r"[\0-\x08]": "binary data",
    r'"binaryAnnotations"': "Zipkin's JSON of version 1",
    r'"field"\s*:': "a result of Logs Insights without the field @message",
    r'"Segments"|"subsegments"': "X-Ray's segments",
    r'"html_?[pP]ath"|"bookmarked"': "Langfuse's traces without their observations",
    r'"trace_location"|"experiment_id"': "MLflow's traces without their spans",
    r'"creator"\s*:[^}]*"version"': "a browser's HAR file",
    r"\A\s*(?:\[\s*)?\{\s*'": "Python's repr of an object, which `json.dumps` would write as JSON",
    r'\A(?:"?[\w .@-]*"?[,;\t]){2}[^\n]*\n': "CSV",
}


def describe(head: bytes) -> Unrecognized:
    text = head.decode(json.detect_encoding(head), "replace")
    if description := next((name for sign, name in _SIGNS.items() if re.search(sign, text)), None):
        return Unrecognized(description)
    if not text.lstrip().startswith(("{", "[")):
        return Unrecognized("text")
    keys = dict.fromkeys(_KEY.findall(text))
    return Unrecognized.with_names("JSON with the keys", keys) if keys else Unrecognized("JSON with no records")
