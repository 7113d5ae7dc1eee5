"""Finds secrets that come in groups: in a list, a map, a call, a table or a Kubernetes Secret."""

import re
from collections.abc import Iterator

from mellow.base.text import as_text
from mellow.capture.masking.escapes import unescaped
from mellow.capture.masking.matches import SecretMatch
from mellow.capture.masking.names import Strength, describes, strength_of
from mellow.capture.masking.rules.source import GUTTER, QUOTE, Source, Value
from mellow.capture.masking.values import looks_chosen, looks_generated, looks_random

_PARTS = {b"quote": QUOTE, b"gutter": GUTTER}
_LONGEST_BLOCK = 8192
_LONGEST_DOCUMENT = 262_144

_IN_BRACKETS = re.compile(rb"[\[{(]|[\]})]|%(quote)s" % _PARTS)
_LABEL = re.compile(rb"([\w.-]++)(?:%(quote)s)?\s*+(?:=>|[:=])\s*+[bru]?\Z" % _PARTS)
_IS_A_LABEL = re.compile(rb"%(quote)s\s*+(?::|=>)" % _PARTS)
_KEY = re.compile(r"[\w+/=.~:!?@#$%^&*-]{16,}")
_LOGS_IN = re.compile(r"(?i)auth|cred|login|connect|mysqli|pdo")
_CALL = re.compile(rb"\w{0,16}+\(")

_OPENS_A_BLOCK = re.compile(rb"(?P<scalar>[|>][+-]?)?[ \t\r]*+\n")
_INDENT = re.compile(rb"%(gutter)s[ \t]*+" % _PARTS)
_ENTRY = re.compile(rb"(?P<dash>- ++)?(?:(?P<label>[\w./-]++):(?:[ \t]++|\s*\Z))?")

_KIND_SECRET = re.compile(rb"kind(?:%(quote)s)?: ?(?:%(quote)s)?Secret\b" % _PARTS)
_NEXT_DOCUMENT = re.compile(rb"kind(?:%(quote)s)?:|\n---|\n- apiVersion" % _PARTS)
_DATA = re.compile(rb"(?<!\w)(?:stringData|data)(?:%(quote)s)?:[ \t]*+" % _PARTS)

_BETWEEN_COLUMNS = re.compile(rb"[ \\\"]*+(?:[,;|\t]|\xe2\x94\x82)|  ")
_ENDS_A_HEADING = re.compile(rb"(?: \w+)?[\\\"]*+(?: ?[|\t\n\r\xe2]|[,;]\S|  )")
_MIXED_WORDS = re.compile(r"(?=.*[A-Z])(?=.*[a-z])[A-Za-z\d]++(?:[-.][A-Za-z\d]++){2,}")
_HEADING = re.compile(rb"[\w .()/#-]{0,40}")
_FORM_PART = re.compile(
    rb'; name=\\*+"([^"\\]{1,64}+)\\*+"(?:%(break)s[^\r\n\\"]{1,200}+){0,4}%(break)s%(break)s'
    rb'(?:(?<=\n)([^\r\n]++)|((?:[^\\"]++|\\++[^r"])++))' % {b"break": rb"(?:\r\n|\\++r\\++n)"}
)


def find_in_brackets(
    source: Source, at: int, name: str, strength: Strength
) -> Iterator[SecretMatch]:
    """The secrets in the list, the map or the arguments that open here, under a secret's name."""
    if source.is_read(find_in_brackets, at):
        return
    strings = list(_strings_in_brackets(source, at))
    unlabelled = [label for label, _ in strings].count("")
    bracket = source.text[at : at + 1]
    is_login = bracket == b"(" and len(strings) >= 2 and _LOGS_IN.search(name)
    for index, (label, value) in enumerate(strings):
        # A call's last string is the password, and a list under a sure name holds only secrets.
        is_password = is_login and (index == len(strings) - 1 or index == 2)
        is_alone = unlabelled == 1 and (strength == Strength.STRONG or name.startswith("jwt."))
        is_item = bracket == b"[" and strength > Strength.WEAK
        is_sure = not label and bool(is_password or is_item or is_alone)
        if _is_secret_member(name, label, value.text, is_sure=is_sure):
            yield value.as_match()


def find_in_login_call(source: Source, at: int, hint: str) -> Iterator[SecretMatch]:
    """The password in `login("ann", "…")` or `getConnection(url, "ann", "…")`."""
    if call := _CALL.match(source.text, at):
        yield from find_in_brackets(source, call.end() - 1, hint, Strength.WEAK)


def find_in_indented_block(
    source: Source, name_at: int, at: int, strength: Strength
) -> Iterator[SecretMatch]:
    """The secrets in the YAML that is indented below a secret's name."""
    opening = _OPENS_A_BLOCK.match(source.text, at)
    if not opening or source.is_read(find_in_indented_block, at):
        return
    name = source.word(name_at, at).rstrip(": ")
    for label, value in _indented_values(source, name_at, at, _LONGEST_BLOCK):
        source.mark_read(find_in_indented_block, value.end)
        is_sure = not label and strength > Strength.WEAK
        if opening["scalar"] and strength == Strength.STRONG and not label:
            if not value.text.startswith("-----"):
                yield value.as_match()
        elif _is_secret_member(name, label, value.text, is_sure=is_sure):
            yield value.as_match()


def find_in_kubernetes_secret(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """Every value under `data` and `stringData`, whatever its name."""
    text = source.text
    if not _KIND_SECRET.match(text, at):
        return
    # `kubectl` sorts the keys, so the data may stand before the kind.
    earliest = max(0, at - _LONGEST_DOCUMENT)
    earliest = max(earliest, text.rfind(b"kind", earliest, at))
    start = max(earliest, text.rfind(b"apiVersion", earliest, at))
    following = _NEXT_DOCUMENT.search(text, at + 4, at + _LONGEST_DOCUMENT)
    end = following.start() if following else at + _LONGEST_DOCUMENT
    for data in _DATA.finditer(text, start, end):
        if source.is_read(_DATA, data.start()):
            continue
        source.mark_read(_DATA, data.end())
        if text.startswith(b"{", data.end()):
            members = _strings_in_brackets(source, data.end(), _LONGEST_DOCUMENT)
        else:
            members = _indented_values(source, data.start(), data.end(), _LONGEST_DOCUMENT)
        for label, value in members:
            if label or looks_generated(value.text):
                yield value.as_match()


def find_in_column(source: Source, name_at: int, name_end: int) -> Iterator[SecretMatch]:
    """The cells below a secret's name in CSV, a Markdown table or a program's printed table."""
    text = source.text
    if not _ENDS_A_HEADING.match(text, name_end):
        return
    line_end = text.find(b"\n", name_end, name_end + 400)
    if line_end < 0 or source.is_read(find_in_column, name_at):
        return
    source.mark_read(find_in_column, line_end)
    before = source.line_before(name_at)
    # The table may start a JSON string.
    before = re.split(rb"\\*\": ?\\*\"", before)[-1]
    heading = before + text[name_at:line_end]
    between = _BETWEEN_COLUMNS.search(heading.strip())
    if not between:
        return
    separator = between[0].lstrip(b' \\"') or b"  "
    cells = [cell for _, cell in _cells(heading, separator)]
    is_code = separator == b"," and (b", " in heading or not cells[-1])
    if is_code or len(cells) < 2 or not all(map(_HEADING.fullmatch, cells)):
        return
    strengths = [strength_of(as_text(cell)) for cell in cells]
    for start, line in source.lines_after(line_end, line_end + _LONGEST_DOCUMENT):
        row = list(_cells(line, separator))
        if len(row) != len(cells):
            if line.strip(b" \r-+=|:") and line.isascii():
                break
            continue
        source.mark_read(find_in_column, start + len(line))
        for strength, (offset, cell) in zip(strengths, row, strict=True):
            secret = unescaped(cell)
            is_secret = looks_random(secret)
            if strength > Strength.WEAK:
                is_secret = looks_generated(secret) or _MIXED_WORDS.fullmatch(secret) is not None
            if strength and is_secret and ("(" not in secret or looks_random(secret)):
                yield SecretMatch(start + offset, start + offset + len(cell), secret)


def find_in_form_part(source: Source, at: int, _hint: str) -> Iterator[SecretMatch]:
    """A field of a multipart form, as it was sent or quoted in a JSON string."""
    found = _FORM_PART.match(source.data, at)
    if not found:
        return
    strength = strength_of(as_text(found[1]))
    secret = as_text(found[2]) if found[2] else unescaped(found[3])
    if strength == Strength.STRONG or (strength and looks_generated(secret)):
        yield SecretMatch(*found.span(2 if found[2] else 3), secret)


def _is_secret_member(name: str, label: str, value: str, *, is_sure: bool) -> bool:
    if label and describes(label):
        return False
    # Plain `keys` are mostly those of a map, or public ones.
    if name.lower() in ("key", "keys") and label.lower() != "value":
        return False
    if "://" in value or "{" in value:
        return False
    if looks_random(value):
        return is_sure or _KEY.fullmatch(value) is not None
    is_name = re.search(r"[_./()]|-[A-Z][a-z]", value) and not looks_chosen(value)
    return is_sure and looks_generated(value) and not is_name


def _strings_in_brackets(
    source: Source, at: int, longest: int = _LONGEST_BLOCK
) -> Iterator[tuple[str, Value]]:
    """Each string up to the closing bracket, with the name that it is given, if any."""
    text = source.text
    limit = at + longest
    depth = 0
    while mark := _IN_BRACKETS.search(text, at, limit):
        at = mark.end()
        source.mark_read(find_in_brackets, at)
        if mark[0] in b"[{(":
            depth += 1
        elif mark[0] in b"]})":
            depth -= 1
            if depth == 0:
                return
        elif text.startswith(mark[0], at):
            at += len(mark[0])
        elif value := source.quoted_value(at, mark[0]):
            at = value.end + len(mark[0])
            if not _IS_A_LABEL.match(text, value.end):
                label = _LABEL.search(text, max(0, mark.start() - 64), mark.start())
                yield as_text(label[1]) if label else "", value
        else:
            return


def _indented_values(
    source: Source, name_at: int, at: int, longest: int
) -> Iterator[tuple[str, Value]]:
    """The value of each line that is indented below a name, with its own name, if any."""
    column = len(source.line_before(name_at).rpartition(b'"')[2])
    for start, line in source.lines_after(at, at + longest):
        indent = _INDENT.match(line)
        depth = indent.end() if indent else 0
        entry = _ENTRY.match(line, depth)
        if not entry or not line[depth:].strip():
            continue
        if depth < column or (depth == column and not entry["dash"]):
            return
        value = source.value_at(start + entry.end())
        if value and value.text not in ("|", "|-", ">", ">-"):
            yield as_text(entry["label"] or b""), value


def _cells(line: bytes, separator: bytes) -> Iterator[tuple[int, bytes]]:
    """Each cell's offset in the line, and its text without padding and quotes."""
    offset = 0
    for raw in line.split(separator):
        cell = raw.strip(b' \r\\"`')
        if cell or separator != b"  ":
            yield offset + raw.find(cell), cell
        offset += len(raw) + len(separator)
