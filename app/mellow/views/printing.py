"""A tree of nodes as plain lines, for a command or a pane that cannot fold."""

from collections.abc import Sequence

from mellow.base.text import Line
from mellow.dialects.conversation import ToolCall
from mellow.views.conversation import REPEATS
from mellow.views.lines import Joined, Styled, json_or_text
from mellow_widgets.json_nodes import JsonNode
from mellow_widgets.nodes import Node


def printed(node: Node, indent: str = "") -> Sequence[Line]:
    """All of a tree, unfolded. Text is as it was written, and JSON is still JSON."""
    if node.subject is REPEATS:
        return ()
    if isinstance(node, JsonNode):
        return _indented(json_or_text(node.value()), indent)
    blocks: list[Sequence[Line]] = []
    if node.head:
        heading = [(indent, "plain"), *node.label, *node.head]
        if isinstance(node.subject, ToolCall) and not node.is_open:
            return [[*heading, *node.gist]]  # Its one line says all of it.
        blocks.append([heading])
        indent += "  "
    blocks.append(_indented(node.own_lines(as_source=True), indent, node.rule))
    blocks += [printed(child, indent) for child in node.children]
    return Joined(*blocks)


def _indented(lines: Sequence[Line], indent: str, rule: Line = ()) -> Sequence[Line]:
    if not indent and not rule:
        return lines
    return Styled(lines, lambda line: [(indent, "plain"), *rule, *line])
