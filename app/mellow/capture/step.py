"""Records an activity that is not an HTTP exchange, such as a run, a tool call or an approval."""

import time
from dataclasses import replace

from mellow.base.labels import Judge, Labels
from mellow.base.records import WITHHELD, Content, Entry, Headers, Kind, Outcome, Payload, Role
from mellow.base.text import one_line
from mellow.capture.context import Context
from mellow.capture.events import Bus, Finished, Started
from mellow.capture.masking import Masker


class Step:
    """An activity in flight. It publishes `Started` when made, and `Finished` in `finish`."""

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
        details: Headers = (),
    ) -> None:
        self._bus = bus
        self._masker = masker
        self._entry: Entry | None = None
        self._given = Payload(details, masker.text(given).encode())
        record = context.new_record(kind, "").with_label(masker.text(label), role)
        # Read after the record's start, so that no step seems to end after the next one began.
        self._began = time.perf_counter_ns()
        if tool:
            tool = one_line(masker.text(tool))
        self.record = record._replace(tool=tool, started_us=started_us or record.started_us)
        self._began -= (record.started_us - self.record.started_us) * 1000
        self.context = context.under(self.record)
        """The context for the activities that this one causes."""
        bus.publish(Started(self.record))

    def set_verdict(self, passed: bool | None, judged_by: Judge) -> None:
        """Says whether the run that this step is the root of passed. Call it before `finish`."""
        labels = replace(Labels.read(self.record.labels), passed=passed, judged_by=judged_by)
        self.record = self.record._replace(labels=labels.stored())

    def finish(
        self, outcome: Outcome, result: str, *, gist: str | None = None, ended_us: int | None = None
    ) -> Entry:
        """Ends the step and returns its entry. Only the first call counts.

        Unless the outcome is `ok`, the result is the reason. `gist` is a short form of the result
        for the summary. `ended_us` is for a step that is recorded some time after it ended.
        """
        if self._entry:
            return self._entry
        try:
            result = self._masker.text(result)
            gist = result if gist is None else self._masker.text(gist)
        except Exception:  # What has started must finish, and what is not masked is not kept.
            result = gist = WITHHELD
        if ended_us is None:
            duration = (time.perf_counter_ns() - self._began) // 1000
        else:
            duration = max(0, ended_us - self.record.started_us)
        record = self.record.with_gist(gist)._replace(
            outcome=outcome,
            error=None if outcome == "ok" else one_line(gist, 1000),
            duration_us=duration,
        )
        self._entry = Entry(record, Content(self._given, Payload(body=result.encode())))
        self._bus.publish(Finished(self._entry))
        return self._entry
