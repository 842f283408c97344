"""A check of a caller's credential, such as a signature's verification, described without any secret."""

from typing import Literal, NamedTuple

# `signature`: an HMAC that the request presents, or the response gives out. Its outcome is the stand-in's bytes.
# `match`: a comparison that a replay can repeat, since it has stand-ins on both sides.
# `verification`: of a signature that a replay cannot compute.
# `comparison`: of two values whose origins are not known.
Method = Literal["signature", "match", "verification", "comparison"]
PASSED = "passed"
# The source of the reads whose values are the checks that passed.
CHECK = "check"


class Check(NamedTuple):
    method: Method
    # Its position among the task's checks of this kind.
    number: int
    # The key's placeholder or fingerprint, and after a space how it was derived from that.
    key: str
    # The algorithm, and a short checksum of what was signed.
    content: str
    # `PASSED`, or a signature in hexadecimal. Empty if the check failed, and such a check is not recorded.
    outcome: str
