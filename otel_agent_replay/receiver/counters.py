"""The receiver's own counters, in Prometheus's text format."""

import threading
from collections import Counter

_HELP = {
    "requests": "Export requests, by how they were answered.",
    "request_bytes": "Bytes in the requests that were read, after decompression.",
    "request_seconds": "Time spent on export requests, waiting included.",
    "stored_records": "Spans and log records made durable, repeats included.",
    "rejected_records": "Spans and log records left out of requests that otherwise succeeded.",
    "discarded_records": "Data points of metrics, which are acknowledged and not stored.",
}


class Counters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._series: dict[str, Counter[str]] = {name: Counter() for name in _HELP}

    def add(self, name: str, amount: float, **labels: str) -> None:
        """Labels are our own words, never a sender's."""
        with self._lock:
            self._series[name].update({",".join(f'{key}="{value}"' for key, value in labels.items()): amount})

    def exposition(self) -> str:
        lines: list[str] = []
        with self._lock:
            for name, series in self._series.items():
                full = f"otr_receiver_{name}_total"
                lines += (f"# HELP {full} {_HELP[name]}\n", f"# TYPE {full} counter\n")
                lines += (f"{full}{{{labels}}} {value}\n" for labels, value in sorted(series.items()))
        return "".join(lines)
