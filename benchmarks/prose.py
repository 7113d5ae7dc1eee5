"""Real English for prompts and answers: the docstrings of Python's standard library."""

import ast
import sysconfig
from functools import cache
from pathlib import Path
from random import Random


@cache
def corpus() -> str:
    """About half a megabyte, on one line."""
    documented = (ast.Module, ast.ClassDef, ast.FunctionDef)
    docstrings = [
        ast.get_docstring(node) or ""
        for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        if path.name != "secrets.py"  # Its examples are masked, and a resend would ask for them.
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, documented)
    ]
    words = " ".join(docstrings).split()
    return " ".join(word for word in words if word.isascii() and word.isprintable())


def passage(random: Random, length: int) -> str:
    """Up to `length` characters of whole words, from anywhere in the corpus."""
    text = corpus()
    start = text.index(" ", random.randrange(len(text) - length - 200)) + 1
    return text[start : text.rindex(" ", start - 1, start + length)] or "so"
