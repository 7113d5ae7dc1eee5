from collections import defaultdict

import pytest

from mellow.base.units import SECOND
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.events.bus import Bus
from mellow.capture.exchange import Request
from mellow.capture.linking.linker import Linker
from mellow.capture.masking.masker import Masker
from tests.support.traffic import JSON

RUN = Context("run", "ab" * 16, "a" * 16)


class Traffic:
    """Shows a linker real captures, on a clock of its own: each takes a second, after a pause."""

    def __init__(self, home, context):
        self.context, self.linker, self.clock, self.entries = context, Linker(), 0, []
        self.capture = Capture(Bus(), Masker.for_home(home))

    def begin(self, url, method="GET", headers=(), body=b"", response=b"{}", status=200):
        request = Request(method, url, headers, body)
        exchange = self.capture.exchange_at_once(self.context, request, self.capture.read(request))
        exchange.respond(status, JSON)
        exchange.feed(response)
        entry = exchange.finish()
        self.capture.bus.in_flight.clear()
        self.clock += 2 * SECOND
        record = entry.record._replace(started_us=self.clock, duration_us=SECOND)
        return entry._replace(record=record)

    def end(self, entry, in_flight=()):
        self.entries += self.linker.linked([entry], [one.record for one in in_flight])
        return self.entries[-1].record

    def call(self, chat, text="", *calls, **changes):
        return self.end(self.begin(**chat.exchange(text, *calls) | changes))

    def get(self, target, in_flight=(), **options):
        return self.end(self.begin(f"http://127.0.0.1:9{target}", **options), in_flight)

    @property
    def tools(self):
        return [entry.record for entry in self.entries if entry.record.kind == "tool"]

    @property
    def traces(self):
        """The summaries in each trace."""
        found = defaultdict(list)
        for record, _ in self.entries:
            found[record.trace_id].append(record.summary)
        return list(found.values())


@pytest.fixture
def relayed(home):
    return Traffic(home, Context("gateway"))


@pytest.fixture
def run(home):
    return Traffic(home, RUN)


@pytest.fixture(params=["run", "gateway", "import"])
def anywhere(home, request):
    """Traffic under `mellow run`, at the gateway and from a HAR file."""
    return Traffic(home, RUN if request.param == "run" else Context(request.param))
