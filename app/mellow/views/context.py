"""What fills the context, as trees: of one call, and of a trace from call to call."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from mellow.analysis.context import (
    CallContext,
    ContextPart,
    ContextPoint,
    ConversationContext,
    PartTotal,
    Share,
    TraceContext,
)
from mellow.base.text import Line, Span, Tone, first_few, plural, visible
from mellow.base.units import format_count
from mellow.views.charts import bar, layered_columns
from mellow.views.conversation import message_nodes, tool_node
from mellow.views.lines import BLANK, cut, padded, separated
from mellow_widgets.nodes import Lazy, Node

_KINDS: dict[str, tuple[str, Tone]] = {
    "system": ("system", "warning"),
    "tool": ("tools", "key"),
    "message": ("messages", "accent"),
    "result": ("results", "literal"),
    "unseen": ("unseen", "muted"),
}
_DOT: Span = (" · ", "faint")
_BAR_WIDTH = 10
_CHART_HEIGHT = 6
_AXIS_WIDTH = 7
_MOST_RESENT = 10
_MOST_NAMED = 5
_MOST_PRINTED = 60
_MOST_OF_A_SUB_AGENT = 3
_SUSPICIOUS_SCALE = 2


def call_tree(context: CallContext) -> Node:
    """One call's parts, largest first. Each unfolds to its text."""
    whole = context.tokens
    tools = [share for share in context.shares if share.part.tool]
    rows: list[tuple[int, Share | None]] = [
        (share.tokens, share) for share in context.shares if not share.part.tool
    ]
    if tools:
        rows.append((sum(share.tokens for share in tools), None))
    rows.sort(key=lambda row: -row[0])

    @cache
    def row(index: int) -> Node:
        tokens, share = rows[index]
        if share:
            return _part_node(share.part, tokens, whole)
        children = [_part_node(tool.part, tool.tokens, whole) for tool in tools]
        names = [tool.part.name for tool in tools]
        return _tools_node(plural(len(tools), "tool"), names, children, tokens, whole)

    return Node(lines=[*_call_heading(context), BLANK], children=Lazy(len(rows), row))


def trace_tree(context: TraceContext, width: int) -> Node:
    """Each conversation's chart and costliest parts. The subject of a row is its model call."""
    conversations = context.conversations
    if not conversations:
        return Node(lines=[[("This trace has no model call that was answered.", "muted")]])
    nodes = [_conversation_node(conversation, width - 8) for conversation in conversations]
    nodes[0].is_open = True
    scaling = "Sizes are the provider's counts. Shares are estimates, scaled to them."
    if not all(point.record.input_tokens for one in conversations for point in one.points):
        scaling = "Shares are estimates. So is the size of each call that reported no count."
    return Node(lines=[[(scaling, "muted")]], children=nodes)


def outline(root: Node, width: int, indent: str = "", most: int = _MOST_PRINTED) -> list[Line]:
    """A context's tree as a command prints it: a line for each part, without the part's text."""
    lines: list[Line] = [[(indent, "plain"), *line] for line in root.lines]
    for node in root.children[:most]:
        if isinstance(node, _Calls):
            continue
        is_section = isinstance(node, _Group) and not node.label
        if is_section and most == _MOST_PRINTED:
            lines.append(BLANK)
        heading = [(indent, "plain"), *node.label, *node.head]
        if not isinstance(node, _Group):
            heading += node.gist
        room = width - len(node.note) - 2
        heading = [(visible(text), tone) for text, tone in heading]
        lines.append([*padded(cut(heading, room), room), (f"  {node.note}", "muted")])
        if isinstance(node, _Group):
            is_minor = is_section and not indent and not node.is_open
            lines += outline(node, width, indent + "  ", _MOST_OF_A_SUB_AGENT if is_minor else most)
    if (more := len(root.children) - most) > 0:
        lines.append([(f"{indent}… and {more:,} more. --json lists them all.", "muted")])
    return lines


class _Group(Node):
    """A node whose children are rows of the breakdown, and not a part's text."""


class _Calls(Node):
    """The list of a conversation's calls, which its chart sums up."""


def _call_heading(context: CallContext) -> list[Line]:
    record = context.record
    about = "" if context.is_scaled else "about "
    facts: list[Span] = [(f"{about}{context.tokens:,} input tokens", "strong")]
    if context.window:
        facts.append((_of_window(context.tokens, context.window), "plain"))
    if record.cached_tokens:
        facts.append((f"{_percent(record.cached_tokens, context.tokens)} from cache", "good"))
    shares = [(share.part, share.tokens) for share in context.shares]
    lines: list[Line] = [separated(facts, _DOT), _by_kind(shares, context.tokens)]
    has_unseen = any(share.part.kind == "unseen" for share in context.shares)
    if not context.is_scaled:
        lines.append([("Shares are estimates. The provider reported no count.", "muted")])
    elif has_unseen:
        lines.append(
            [("Shares are estimates. One row has the rest of the provider's count.", "muted")]
        )
    else:
        lines.append([("Shares are estimates, scaled to the provider's count.", "muted")])
        if doubt := _doubt(context.tokens, context.unscaled_tokens):
            lines.append([(doubt, "warning")])
    if context.gap:
        lines.append([(f"The request is not whole: {context.gap}.", "warning")])
    return lines


def _doubt(count: int, estimate: int) -> str:
    """A warning if the provider's count is far from what the text suggests."""
    suggested = f"The text suggests about {format_count(estimate)} tokens."
    if count > estimate * _SUSPICIOUS_SCALE + 200:
        return f"{suggested} The provider may add its own prompt, or its tools' results."
    if estimate > count * _SUSPICIOUS_SCALE + 1000:
        return f"{suggested} The server may have cut the prompt, or not counted its cache."
    return ""


def _conversation_node(conversation: ConversationContext, width: int) -> Node:
    points = conversation.points
    whole = conversation.tokens
    peak = conversation.peak
    facts: list[Span] = [(f"peak {peak.tokens:,} at {peak.record.reference}", "plain")]
    if conversation.window:
        facts.append((_of_window(peak.tokens, conversation.window), "plain"))
    if conversation.cached_tokens is not None:
        facts.append((f"{_percent(conversation.cached_tokens, whole)} from cache", "good"))
    shares = [(total.part, total.tokens) for total in conversation.totals]
    lines: list[Line] = [separated(facts, _DOT), _by_kind(shares, whole)]
    if conversation.gap:
        lines.append([(f"A request is not whole: {conversation.gap}.", "warning")])
    if len(points) > 2:
        lines += _chart(points, width)
    lines += _legend(points)
    children = [_resent_node(conversation), _unused_node(conversation), _calls_node(points)]
    name = conversation.agent or "Conversation"
    if conversation.is_sub_agent:
        name = f"Sub-agent {conversation.agent or ''}".rstrip()
    first = points[0].record
    return _Group(
        [(name, "heading"), (f"  from {first.reference}", "muted")],
        lines=lines,
        children=list(filter(None, children)),
        gist=[(f"  {first.question or ''}", "muted")],
        note=f"{plural(len(points), 'call')}, {format_count(whole)} tokens in",
        name=name,
    )


def _chart(points: Sequence[ContextPoint], width: int) -> list[Line]:
    """A column for each call. Where calls share one, it has their peak and their worst miss."""
    room = max(10, width - _AXIS_WIDTH)
    count = min(len(points), room)
    groups = [
        points[i * len(points) // count : (i + 1) * len(points) // count] for i in range(count)
    ]
    top = max(point.tokens for point in points) or 1
    columns = []
    for group in groups:
        size = max(point.tokens for point in group)
        uncached = max(point.tokens - (point.record.cached_tokens or 0) for point in group)
        columns.append((size / top, max(0, size - uncached) / top))
    step = min(room // count, 5)
    rows = layered_columns(columns, step, _CHART_HEIGHT)
    labels = [f"{format_count(top)} ┤", *["│"] * (_CHART_HEIGHT - 1)]
    lines: list[Line] = [
        [(label.rjust(_AXIS_WIDTH), "muted"), *row] for label, row in zip(labels, rows, strict=True)
    ]
    axis: list[Span] = [("0 └".rjust(_AXIS_WIDTH), "muted")]
    for group in groups:
        mark: Span = ("─", "muted")
        if any(point.is_compacted for point in group):
            mark = ("≡", "warning")
        elif any(point.missed_cache for point in group):
            mark = ("✗", "bad")
        axis += [mark, ("─" * (step - 1), "muted")]
    first = points[0].record.reference
    last = points[-1].record.reference.rjust(max(count * step - len(first), 8))
    return [*lines, axis, [(" " * _AXIS_WIDTH + first + last, "muted")]]


def _legend(points: Sequence[ContextPoint]) -> list[Line]:
    lines: list[Line] = []
    if len(points) > 2 and any(point.record.cached_tokens for point in points):
        cached: list[Span] = [("▒", "good"), (" from cache  ", "muted")]
        lines.append([*cached, ("█", "accent"), (" not cached", "muted")])
    if compacted := [point.record.reference for point in points if point.is_compacted]:
        lines.append([("≡", "warning"), (f" compacted before {_some(compacted)}", "muted")])
    if missed := [point.record.reference for point in points if point.missed_cache]:
        lines.append([("✗", "bad"), (f" missed the cache at {_some(missed)}", "muted")])
    return lines


def _resent_node(conversation: ConversationContext) -> Node | None:
    """The parts that cost most after their first call. The tools' schemas count as one."""
    whole = conversation.tokens
    resent = [total for total in conversation.totals if total.resent_tokens]
    resent.sort(key=lambda total: -total.resent_tokens)
    if not resent:
        return None
    tools = [total for total in resent if total.part.tool]
    others = [total for total in resent if not total.part.tool][:_MOST_RESENT]
    rows = [(one.resent_tokens, _total_node(one, one.resent_tokens, whole)) for one in others]
    if tools:
        tokens = sum(total.resent_tokens for total in tools)
        children = [_total_node(total, total.resent_tokens, whole) for total in tools]
        names = [total.part.name for total in tools]
        group = _tools_node(plural(len(tools), "tool"), names, children, tokens, whole)
        size = sum(total.tokens // total.sends for total in tools)
        note = f"{format_count(size)} × {max(total.sends for total in tools) - 1}"
        # A plain node, so that a command does not list the tools here and again as unused.
        node = Node(group.head, children=children, label=group.label, gist=group.gist, note=note)
        rows.append((tokens, node))
    rows.sort(key=lambda row: -row[0])
    tokens = sum(total.resent_tokens for total in resent)
    return _Group(
        [("Cost most by being resent", "strong")],
        children=[node for _, node in rows],
        note=f"{_percent(tokens, whole)} of the input was resent",
        is_open=True,
    )


def _unused_node(conversation: ConversationContext) -> Node | None:
    unused = conversation.unused_tools
    if not unused:
        return None
    whole = conversation.tokens
    offered = sum(1 for total in conversation.totals if total.part.tool)
    tokens = sum(total.tokens for total in unused)
    return _Group(
        [(f"Never used: {len(unused):,} of {plural(offered, 'tool')}", "strong")],
        children=[_total_node(total, total.tokens, whole) for total in unused],
        gist=[("  " + ", ".join(total.part.name for total in unused), "muted")],
        note=f"{format_count(tokens)} tokens, {_percent(tokens, whole)}",
    )


def _calls_node(points: Sequence[ContextPoint]) -> Node:
    top = max(point.tokens for point in points)

    def row(index: int) -> Node:
        point = points[index]
        record = point.record
        growth = point.tokens - (points[index - 1].tokens if index else 0)
        sign = "+" if growth >= 0 else "-"
        head: list[Span] = [(f"{record.reference} ", "plain")]
        if point.is_compacted:
            head.append(("≡ compacted ", "warning"))
        if point.missed_cache:
            head.append(("✗ missed the cache ", "bad"))
        label: Line = [
            (f"{format_count(point.tokens):>5} {sign + format_count(abs(growth)):>6} ", "plain"),
            _bar(point.tokens, top, "accent"),
        ]
        return Node([*head, ((record.question or "")[:40], "muted")], label=label, subject=record)

    return _Calls([("Each call", "strong")], children=Lazy(len(points), row))


def _total_node(total: PartTotal, tokens: int, whole: int) -> Node:
    node = _part_node(total.part, tokens, whole)
    size = max(1, total.tokens // total.sends)
    times = total.sends if tokens == total.tokens else total.sends - 1
    node.note = f"{format_count(size)} × {times}"
    if total.part.kind in ("message", "result"):
        node.note = f"from {total.first.reference}, {node.note}"
    node.subject = total.first
    return node


def _part_node(part: ContextPart, tokens: int, whole: int) -> Node:
    if part.tool:
        node = tool_node(part.tool, None)
    elif part.message:
        calls = {part.call.id: part.call} if part.call else {}
        [node] = message_nodes(part.message, calls, part.index)
    else:
        node = Node([(part.name, "muted")])
    node.label = _measure(tokens, whole, _KINDS[part.kind][1])
    node.note = "" if part.index is None else f"message {part.index + 1}"
    return node


def _tools_node(
    title: str, names: Sequence[str], children: list[Node], tokens: int, whole: int
) -> Node:
    return _Group(
        [(f"{title:<9} ", "key")],
        children=children,
        label=_measure(tokens, whole, "key"),
        gist=[(", ".join(names), "muted")],
        name="tools",
    )


def _measure(tokens: int, whole: int, tone: Tone) -> Line:
    return [
        (f"{format_count(tokens):>5} ", "plain"),
        (f"{_percent(tokens, whole):>4} ", "muted"),
        _bar(tokens, whole, tone),
    ]


def _bar(tokens: int, whole: int, tone: Tone) -> Span:
    return bar(tokens / (whole or 1), _BAR_WIDTH).ljust(_BAR_WIDTH + 1), tone


def _by_kind(shares: Iterable[tuple[ContextPart, int]], whole: int) -> Line:
    """Such as `tools 52% · system 30% · results 18%`."""
    sums: Counter[tuple[str, Tone]] = Counter()
    for part, tokens in shares:
        name, tone = _KINDS[part.kind]
        sums[part.name if part.kind == "unseen" else name, tone] += tokens
    ranked = sums.most_common()
    return separated([(f"{name} {_percent(n, whole)}", tone) for (name, tone), n in ranked], _DOT)


def _of_window(tokens: int, window: int) -> str:
    return f"{_percent(tokens, window)} of a {format_count(window)} window"


def _percent(part: int, whole: int) -> str:
    share = part / (whole or 1)
    if 0 < share < 0.005:
        return "<1%"
    if 0.995 <= share < 1:
        return ">99%"
    return f"{share:.0%}"


def _some(references: Sequence[str]) -> str:
    return first_few(references, _MOST_NAMED)
