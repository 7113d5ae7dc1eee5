"""The manual's commands and filters, against the real parsers. Nothing is run."""

import re
import shlex
from itertools import takewhile

import pytest
from typer.main import get_command

from mellow.cli.main import app
from mellow.cli.records import read_filter
from mellow.store.filters.keys import KEYS
from mellow.store.filters.parser import parse_filter
from tests.docs.pages import DOCS, blocks, code_spans, from_every_page

MELLOW = get_command(app)
KEY_NAMES = "|".join(name for key in KEYS for name in (key.name, *key.aliases))


def words_after_mellow(line):
    """Up to the comment, pipe or redirection that ends the command."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = takewhile(lambda word: not re.fullmatch(r"[|&;<>)]+", word), lexer)
    return [re.sub(r"\bID\b", "1a2b", word) for word in words]


def calls_in(text):
    start = r"(?:^ *|^\$ |\| |&& |\$\()(?:\w+=\S+ )*mellow (?=([-a-z].*))"
    for line in re.findall(start, text.replace("\\\n", " "), re.MULTILINE):
        yield words_after_mellow(line.removesuffix(')"').partition(')" ')[0])


def command_lines(page):
    typed = [block for block in blocks(page, "sh", "console", "") if "$ mellow" not in block]
    shown = re.findall(r"^\$ .*", "".join(blocks(page, "console", "text", "")), re.MULTILINE)
    return [words for text in typed + shown for words in calls_in(text)]


def mentions(page):
    """In prose, a command may lack its arguments or show the optional ones in brackets."""
    spans = (re.sub(r"(?<= )\[|\](?= |$)", "", span) for span in code_spans(page))
    return [words for span in spans for words in calls_in(span)]


def resolve(words):
    command = MELLOW
    while words and hasattr(command, "commands") and words[0][0].islower():
        command, words = command.commands[words[0]], words[1:]
    return command, words


def check_names(words):
    command, rest = resolve(words)
    known = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
    given = {word for word in takewhile("--".__ne__, rest) if re.fullmatch(r"--[a-z-]+", word)}
    assert given <= known | {"--help"}


def check_whole(words):
    check_names(words)
    command, rest = resolve(words)
    # These would act as soon as they are parsed.
    if command is not MELLOW and "--help" not in rest:
        read_filter(command.make_context(command.name, rest).params.get("words"))


def failures(check, examples):
    assert examples
    found = []
    for page, example in examples:
        try:
            check(example)
        except Exception as error:
            found.append((page, example, repr(error)))
    return found


def test_every_command_line_parses():
    assert failures(check_whole, from_every_page(command_lines)) == []


def test_prose_names_only_commands_and_options_that_exist():
    assert failures(check_names, from_every_page(mentions)) == []


@pytest.mark.parametrize(
    "line",
    ["mellow logs", "mellow show", "$ mellow log --last 5", "cat x | mellow log knd:model # all"],
)
def test_a_wrong_line_would_be_noticed(line):
    assert failures(check_whole, [("", words) for words in calls_in(line)])


def test_every_filter_parses():
    def filters(page):
        return [
            span.replace("ID", "1a2b")
            for span in code_spans(page)
            if re.match(rf"[-(]?({KEY_NAMES})(:[\w\"*]|~/|[<>]=?\d)", span)
            and not span.startswith("agent:NAME")
        ]

    assert failures(parse_filter, from_every_page(filters)) == []


@pytest.mark.parametrize(("heading", "key"), [("Syntax", ""), ("Times", "since:")])
def test_the_tables_of_filter_examples_parse(heading, key):
    page = (DOCS / "reference/filters.md").read_text()
    section = page.split(f"## {heading}\n")[1].split("\n## ")[0]
    first_cells = "".join(re.findall(r"^\| (`.+?`) \|", section, re.MULTILINE))
    examples = [(heading, key + one) for one in re.findall("`(.+?)`", first_cells)]
    assert failures(parse_filter, examples) == []
