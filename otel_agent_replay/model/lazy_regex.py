"""Regular expressions that are compiled on first use. Most are never used, and all would cost each start 10 ms.

Repeat a group possessively only if it is atomic, as in `(?>a|bc)*+`. Before 3.11.5, Python mismatches any other.
"""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, source: Any, flags: int) -> None:
        self.pattern, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, attribute)
        return attribute


def pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    return cast("re.Pattern[AnyStr]", _LazyPattern(source, flags))
