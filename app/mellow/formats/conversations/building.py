"""Builds the records of a conversation that was read from a file.

Each answer becomes a model call whose request is the history before it. The calls pass through
the linker, as recorded traffic does, which adds the tool calls and marks the user's turns.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mellow.base import jsontext
from mellow.base.jsontext import Json
from mellow.base.labels import Labels
from mellow.base.records import Content, Entry, Mask, Payload, Piece, PiecedPayload, Record, Role
from mellow.base.text import one_line, well_formed
from mellow.capture.linking import Linker, end_of, results_by_call, tool_step_id, tool_steps
from mellow.capture.masking import Masker, holds
from mellow.capture.request import question_in
from mellow.capture.response import answer_of, reply_fields, searchable_text
from mellow.dialects import reported
from mellow.dialects.conversation import Reply, ToolCall, ToolResult
from mellow.dialects.registry import REPORTED_DIALECT

_JSON_HEADERS = [("Content-Type", "application/json")]
_END_OF_REQUEST = Piece(b"]}")
_LONGEST_ERROR = 1000


def record_id(*keys: object) -> str:
    """A record's id that is the same each time, so that a second import adds nothing."""
    digest = hashlib.sha256(jsontext.dumps(keys).encode()).digest()
    return "abcdef"[digest[0] % 6] + digest[1:].hex()[:15]


def root_entry(
    root_id: str, title: str, started_us: int, labels: Labels, role: Role | None = None
) -> Entry:
    """The record at the top of an imported trace. It has no duration, as the file may grow."""
    record = Record(
        id=root_id,
        started_us=started_us,
        kind="run",
        source="import",
        summary="",
        outcome="ok",
        trace_id=hashlib.sha256(root_id.encode()).hexdigest()[:32],
        labels=labels.stored(),
    )
    return Entry(record.with_label(title, role), Content())


@dataclass(frozen=True, slots=True)
class Answer:
    """One answer of a model, with what the file says about the call."""

    record_id: str
    message: Json
    """In the form of OpenAI Chat, as all of a history is."""
    started_us: int
    duration_us: int | None = None
    reply: Reply | None = None
    """Its model, usage, bill, finish reason and error, if the file has those."""
    role: Role | None = None


class ImportedConversation:
    """One agent's conversation. Add its messages in order, and take the entries of each answer."""

    def __init__(
        self, masker: Masker, parent: Record, agent: str | None = None, provider: str | None = None
    ) -> None:
        self._masker = masker
        self._parent = parent
        self._agent = one_line(masker.text(agent)) if agent else None
        self._provider = provider
        self._linker = Linker()
        self._model = ""
        self._opening = Piece(b'{"messages":[')
        self._system: list[Json] = []
        self._system_pieces: list[Piece] = []
        self._gap: str | None = None
        self._pieces: list[Piece] = []
        self._masks: dict[Mask, None] = {}
        self._last_call: Record | None = None
        self._open_calls: list[ToolCall] = []
        self._results: list[ToolResult] = []
        self.tool_steps: dict[str, Record] = {}
        """By a tool call's id: enough of its record to put a sub-agent under it."""

    def __len__(self) -> int:
        return len(self._pieces)

    def set_up(
        self, model: str, system: list[Json], tools: list[Json], parameters: Json, gap: str | None
    ) -> None:
        """Sets what the next calls send besides the history. `gap` says what the file lacks."""
        self._model = one_line(well_formed(self._masker.text(model)))
        self._gap = gap
        request = reported.write_request(self._model, parameters, tools, [])
        if not model:
            del request["model"]
        self._opening = Piece(self._masked(request).removesuffix(b"]}"))
        if system != self._system:
            self._system = system
            self._system_pieces = [self._message_piece(message) for message in system]

    def add(self, message: Json) -> None:
        """Adds a message to the history, without a record of its own."""
        piece = self._message_piece(message)
        self._pieces.append(piece)
        if self._open_calls and message.get("role") in ("tool", "function"):
            masked = jsontext.loads(piece.data[1:])
            self._results += REPORTED_DIALECT.read_message(masked).tool_results

    def rewind(self, length: int) -> None:
        """Keeps only the first messages of the history."""
        del self._pieces[length:]

    def answer(self, answer: Answer) -> list[Entry]:
        """The entries of a model call, after those of the tool calls before it."""
        pieces = self._request_pieces()
        request = PiecedPayload(_JSON_HEADERS, pieces, self._gap)
        masks = list(self._masks)
        newest = pieces[-2] if self._pieces else None
        own = self._message_piece(answer.message, asked=request)
        self._pieces.append(own)
        response = self._response(answer, jsontext.loads(own.data[1:]))
        reply = reported.read_response(response)
        record = self._record(answer, reply, newest)
        content = Content(
            request=request,
            response=Payload(_JSON_HEADERS, jsontext.dumps(response).encode()),
            masks=masks,
            output=well_formed(searchable_text(reply.message)),
            pieces=pieces,
            newest=newest,
            answer=answer_of(reply.message, None),
            bill=answer.reply.bill if answer.reply else None,
        )
        entries = self._linker.linked([Entry(record, content)])
        entries += self._unlinked_tool_steps(entries, answer.started_us)
        self._note_calls(entries, record.id, reply.message.tool_calls)
        return entries

    def finish(self, ended_us: int | None) -> list[Entry]:
        """The entries of the tool calls whose results no model call has read yet."""
        return self._unlinked_tool_steps([], ended_us)

    def _unlinked_tool_steps(self, linked: Sequence[Entry], ended_us: int | None) -> list[Entry]:
        """The last answer's tool calls that have a result, unless they are among `linked`.

        One without a result gets no record, since the file may yet grow by that result.
        """
        call = self._last_call
        if not call or not self._results:
            return []
        if any(entry.record.id == tool_step_id(call, 0) for entry in linked):
            return []
        steps = tool_steps(call, self._open_calls, self._results, ended_us or end_of(call))
        results = results_by_call(self._open_calls, self._results)
        return [step for step, parts in zip(steps, results, strict=True) if parts]

    def _note_calls(self, entries: Sequence[Entry], call_id: str, calls: list[ToolCall]) -> None:
        record = next(entry.record for entry in entries if entry.record.id == call_id)
        self._last_call = record
        self._open_calls = calls
        self._results = []
        for index, call in enumerate(calls):
            if call.id:
                self.tool_steps[call.id] = record._replace(id=tool_step_id(record, index))

    def _request_pieces(self) -> list[Piece]:
        messages = [*self._system_pieces, *self._pieces]
        if messages:
            messages[0] = Piece(messages[0].data[1:], is_message=True)
        return [self._opening, *messages, _END_OF_REQUEST]

    def _message_piece(self, message: Json, asked: Payload | None = None) -> Piece:
        """A message, masked and after a comma. `asked` is the request that it answers."""
        return Piece(b"," + self._masked(message, asked), is_message=True)

    def _masked(self, value: Json, asked: Payload | None = None) -> bytes:
        def is_made_up(secret: str) -> bool:
            return asked is not None and not holds(asked.body, secret)

        data, masks = self._masker.data(jsontext.dumps(value).encode(), by_model=is_made_up)
        # A replay would send the value of any variable that a mask names.
        self._masks.update({mask._replace(variable=None): None for mask in masks})
        return data

    def _response(self, answer: Answer, message: Json) -> Json:
        choice = {"index": 0, "message": message, "finish_reason": None}
        response: Json = {"choices": [choice]}
        if reply := answer.reply:
            choice["finish_reason"] = reply.finish_reason
            response["model"] = self._masker.text(reply.model or self._model)
            response["usage"] = reported.write_usage(
                reply.usage, input_audio=None, output_audio=None, output_images=None
            )
        return response

    def _record(self, answer: Answer, reply: Reply, newest: Piece | None) -> Record:
        record = Record(
            id=answer.record_id,
            started_us=answer.started_us,
            kind="model",
            source="import",
            summary="",
            outcome="ok",
            duration_us=answer.duration_us,
            provider=self._provider,
            model=self._model or None,
            agent=self._agent,
            trace_id=self._parent.trace_id,
            parent_id=self._parent.id,
            role=answer.role,
            question=question_in(REPORTED_DIALECT, newest) or None,
        )
        if answer.reply and answer.reply.error:
            error = one_line(self._masker.text(answer.reply.error), _LONGEST_ERROR)
            record = record._replace(outcome="failed", error=error)
        return record._replace(**reply_fields(record, "model", reply, reply.message, self._masker))


def without_durations(entries: list[Entry]) -> Iterator[Entry]:
    """The entries of a file that has no times, whose steps' durations are so unknown."""
    for record, content in entries:
        yield Entry(record._replace(duration_us=None), content)
