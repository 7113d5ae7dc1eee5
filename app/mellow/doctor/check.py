"""The doctor's results: single checks, and the sections that hold them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

State = Literal["ok", "warning", "failed", "not tried"]

_ADVICE = re.compile(
    r"(?<=[.?] )(?=(?:Add|Check|Choose|Close|Did you|Give|Install|Move|Put|Remove|Rename|Save|Set"
    r"|To|Upgrade|Use|Write) )"
)


@dataclass(frozen=True, slots=True)
class Check:
    """The result of one check. `stage` is its short name, such as `auth`."""

    stage: str
    state: State
    detail: str
    next_step: str | None = None
    quoted: str | None = None
    """Text from another program or the user's account. A redacted report drops it whole."""

    @classmethod
    def of_error(cls, stage: str, message: str, next_step: str) -> Self:
        """A failed check from one of Mellow's error messages.

        If the message ends with advice, as most do, that is used in place of `next_step`.
        """
        detail, *advice = _ADVICE.split(message, maxsplit=1)
        if advice:
            next_step = advice[0]
        return cls(stage, "failed", detail.strip(), next_step)

    def map_text(self, change: Callable[[str], str]) -> Self:
        """A copy with `change` applied to each of its texts."""
        check = replace(self, detail=change(self.detail))
        if self.next_step:
            check = replace(check, next_step=change(self.next_step))
        if self.quoted:
            check = replace(check, quoted=change(self.quoted))
        return check


@dataclass(slots=True)
class Section:
    """The checks of one subject, such as a provider."""

    title: str
    place: str = ""
    """The subject's URL, if it has one."""
    checks: list[Check] = field(default_factory=list)
    is_done: bool = False
