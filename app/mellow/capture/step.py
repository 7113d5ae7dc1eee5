"""An activity that is not an HTTP exchange: a run, a tool call, an approval."""

import time

from mellow.base.records import WITHHELD, Content, Entry, Kind, Outcome, Payload, Role
from mellow.base.text import one_line
from mellow.capture.context import Context
from mellow.capture.events.bus import Bus
from mellow.capture.events.types import Finished, Started
from mellow.capture.masking.masker import Masker


class Step:
    """Announces itself when made. Only the first call of `finish` counts."""

    def __init__(
        self,
        bus: Bus,
        masker: Masker,
        context: Context,
        kind: Kind,
        label: str,
        given: str,
        tool: str | None,
        started_us: int | None = None,
        role: Role | None = None,
    ) -> None:
        self._bus, self._masker = bus, masker
        self._entry: Entry | None = None
        self._given = Payload(body=masker.text(given).encode())
        record = context.new_record(kind, "").with_label(masker.text(label), role)
        # Read after the record's start, so that no step seems to end after the next one began.
        self._began = time.perf_counter_ns()
        self.record = record._replace(
            tool=tool and one_line(masker.text(tool)), started_us=started_us or record.started_us
        )
        self._began -= (record.started_us - self.record.started_us) * 1000
        self.context = context.under(self.record)
        """For the activities that this one causes."""
        bus.publish(Started(self.record))

    def finish(
        self, outcome: Outcome, result: str, *, gist: str | None = None, ended_us: int | None = None
    ) -> Entry:
        """Unless the outcome is `ok`, the result is the reason. A gist is its short form."""
        if self._entry:
            return self._entry
        try:
            result = self._masker.text(result)
            gist = result if gist is None else self._masker.text(gist)
        except Exception:  # What has started must finish, and what is not masked is not kept.
            result = gist = WITHHELD
        elapsed = (time.perf_counter_ns() - self._began) // 1000
        record = self.record.with_gist(gist)._replace(
            outcome=outcome,
            error=None if outcome == "ok" else one_line(gist, 1000),
            duration_us=elapsed if ended_us is None else max(0, ended_us - self.record.started_us),
        )
        self._entry = Entry(record, Content(self._given, Payload(body=result.encode())))
        self._bus.publish(Finished(self._entry))
        return self._entry
