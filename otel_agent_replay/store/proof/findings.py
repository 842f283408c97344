"""What a verification has found."""

from dataclasses import dataclass, field

_MOST_KEPT = 100


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)  # The first of them.
    fault_count: int = 0
    notes: list[str] = field(default_factory=list)  # Worth knowing, and no sign of tampering.
    entries: int = 0
    files: int = 0
    records: int = 0
    erased_records: int = 0

    def fault(self, text: str) -> None:
        self.fault_count += 1
        if len(self.faults) < _MOST_KEPT:
            self.faults.append(text)

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _MOST_KEPT:
            self.notes.append(text)
