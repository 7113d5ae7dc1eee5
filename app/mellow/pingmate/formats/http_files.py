"""Saved requests: .http files that other tools read too, and that suit git."""

import codecs
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from mellow.errors import UsageError, suggestion
from mellow.home import make_private_folder, write_private
from mellow.masking.masker import Masker
from mellow.pingmate.draft import Draft
from mellow.pingmate.formats import http_writer
from mellow.pingmate.formats.environments import read_environments
from mellow.pingmate.formats.http_reader import draft_of
from mellow.pingmate.formats.http_syntax import DIRECTIVE, INCLUDE, Block, blocks_of, variables_of
from mellow.pingmate.formats.secret_names import with_references
from mellow.pingmate.formats.user_files import decoded, read_bytes
from mellow.text import one_line

__all__ = ["HttpFile", "read_environments", "read_http_file", "save_request", "saved_requests"]


class HttpFile:
    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        self.blocks = blocks_of(decoded(data, str(path)), path.stem)
        self.requests = {block.name: block for block in self.blocks if block.head}
        self.variables = variables_of(self.blocks)

    def draft(self, name: str) -> Draft:
        if name not in self.requests:
            raise UsageError(
                f"{self.path} has no request {name}. {suggestion(name, self.requests)}"
            )
        try:
            draft = draft_of(self.requests[name], self.variables, self.path.parent)
        except UsageError as error:
            raise UsageError(f"{self.path}, {error}") from None
        return replace(draft, file=self.path)

    def encoded(self) -> bytes:
        """With the line endings and the byte-order mark that it came with."""
        text = "\n".join(line for block in self.blocks for line in block.lines).rstrip("\n") + "\n"
        if b"\r\n" in self.data:
            text = text.replace("\n", "\r\n")
        return text.encode("utf-8-sig" if self.data.startswith(codecs.BOM_UTF8) else "utf-8")


def read_http_file(path: Path) -> list[Draft]:
    file = HttpFile(path, read_bytes(path))
    return list(map(file.draft, file.requests))


def saved_requests(folder: Path) -> tuple[list[Draft], list[str]]:
    """The requests under a folder, and what is wrong with those that cannot be read."""
    drafts, problems = [], []
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() not in (".http", ".rest") or path.is_dir():
            continue
        try:
            file = HttpFile(path, read_bytes(path))
        except UsageError as error:
            problems.append(str(error))
            continue
        for name in file.requests:
            try:
                drafts.append(file.draft(name))
            except UsageError as error:
                problems.append(str(error))
    return drafts, problems


def save_request(draft: Draft, path: Path, masker: Masker) -> Draft:
    """Replaces the request of that name, or adds it. The draft returned keeps its secrets."""
    file = HttpFile(path, read_bytes(path) if path.exists() else b"")
    name = draft.name if draft.name in file.requests else one_line(draft.name or "") or path.stem
    saved = with_references(draft, masker, {})
    block = file.requests.get(name) or _new_block(file, name)
    old_files = set(_files_of(block, path))
    _define(file, block, draft, saved)
    try:
        make_private_folder(path.parent)
        _rewrite(file, block, replace(saved, name=name))
        _write(path, file.encoded())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    in_use = {side for other in file.blocks for side in _files_of(other, path)}
    for side_file in old_files - in_use:
        if side_file.parent == path.parent and _is_side_file(side_file, path):
            side_file.unlink(missing_ok=True)
    return replace(draft, name=name, file=path, variables={**file.variables, **draft.variables})


def _new_block(file: HttpFile, name: str) -> Block:
    last = file.blocks[-1]
    if not "".join(last.lines).strip(" #\t"):
        file.blocks.pop()
    elif last.lines[-1].strip():
        last.after.append("")
    file.blocks.append(Block(0, before=[f"### {name}"], after=[""]))
    return file.blocks[-1]


def _define(file: HttpFile, block: Block, draft: Draft, saved: Draft) -> None:
    """Brings along the variables of a request that comes from another file."""
    for name in saved.variables.keys() & file.variables.keys() if draft.file != file.path else ():
        if file.variables[name] not in (draft.variables[name], saved.variables[name]):
            raise UsageError(f"{file.path} gives @{name} another value. Save it to a new file.")
    missing = {name: value for name, value in saved.variables.items() if name not in file.variables}
    block.before += http_writer.definition_lines(missing)


def _rewrite(file: HttpFile, block: Block, draft: Draft) -> None:
    """What has not changed keeps its layout and comments."""
    old = None
    with suppress(UsageError):
        old = file.draft(block.name)
    directives = http_writer.directive_lines(draft)
    if not old or http_writer.directive_lines(old) != directives:
        block.before = [*itertools.filterfalse(_is_own_directive, block.before), *directives]
    has_new_head = not old or http_writer.head_lines(old) != http_writer.head_lines(draft)
    has_new_body = not old or _body_facts(old) != _body_facts(draft)
    # The draft of a GraphQL request is plain JSON, so its head and body are rewritten together.
    if block.is_graphql and (has_new_head or has_new_body):
        has_new_head = has_new_body = True
    if has_new_head:
        block.head = http_writer.head_lines(draft)
    if has_new_body:
        lines = _body_lines(file, block, draft)
        block.body = ["", *lines] if lines else []


def _body_facts(draft: Draft) -> tuple[object, ...]:
    return draft.body, draft.media_type, replace(draft, url="", headers=()).references()


def _is_own_directive(line: str) -> bool:
    found = DIRECTIVE.fullmatch(line)
    return found is not None and found[1].lower() in http_writer.OWN_DIRECTIVES


def _body_lines(file: HttpFile, block: Block, draft: Draft) -> list[str]:
    body_alone = replace(draft, url="", headers=())
    has_references = bool(body_alone.references())
    # Other tools know no @literal, but they too leave a file's contents alone.
    has_literals = body_alone.references() != replace(body_alone, literals=frozenset()).references()
    if not has_literals and (lines := http_writer.inline_body(draft)) is not None:
        return lines
    others = (other for other in file.blocks if other is not block)
    own = set(_files_of(block, file.path)).difference(*(_files_of(b, file.path) for b in others))
    side_file = next(p for p in _side_files(file.path, draft) if p in own or not p.exists())
    _write(side_file, draft.body)
    return [f"<{'@' * has_references} ./{side_file.name}"]


def _side_files(path: Path, draft: Draft) -> Iterator[Path]:
    suffix = ".json" if draft.media_type.endswith("json") else ""
    name = "" if draft.name == path.stem else f".{_slug(draft.name or '')}"
    for number in itertools.count(1):
        yield path.with_name(f"{_slug(path.name)}{name}.body{number if number > 1 else ''}{suffix}")


def _is_side_file(file: Path, path: Path) -> bool:
    pattern = rf"{re.escape(_slug(path.name))}(?:\..*)?\.body\d*(?:\.json)?"
    return bool(re.fullmatch(pattern, file.name))


def _slug(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name)[:40]


def _files_of(block: Block, path: Path) -> Iterator[Path]:
    return (path.parent / found[2].strip() for found in map(INCLUDE.fullmatch, block.body) if found)


def _write(path: Path, data: bytes) -> None:
    path = path.resolve()
    mode = path.stat().st_mode if path.exists() else None
    write_private(path, data)
    if mode is not None:
        path.chmod(mode)
