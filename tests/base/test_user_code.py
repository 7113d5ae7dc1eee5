import email
import json
import sys

import pytest

from mellow.base.errors import UsageError
from mellow.base.user_code import load_object


def test_a_module_beside_the_file_wins_and_hides_no_other(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "email.py").write_text(f"class Box:\n    name = {folder!r}")
    found = [load_object("email:Box.name", tmp_path / folder / "shop.toml") for folder in "ab"]
    assert found == ["a", "b"] and sys.modules["email"] is email


def test_a_module_may_import_its_neighbour(tmp_path):
    (tmp_path / "first.py").write_text("from loading_neighbour import value")
    (tmp_path / "loading_neighbour.py").write_text("value = 7")
    before = list(sys.path)
    assert load_object("first:value", tmp_path / "shop.toml") == 7
    assert sys.path == before


def test_the_import_path_is_searched(tmp_path):
    assert load_object(" json:dumps ", tmp_path / "shop.toml") is json.dumps


def test_the_current_directory_is_not(tmp_path, monkeypatch):
    (tmp_path / "loading_stray.py").write_text("value = 7")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", ".", *sys.path])
    with pytest.raises(UsageError, match="There is no module loading_stray"):
        load_object("loading_stray:value", None)


@pytest.mark.parametrize(
    ("reference", "source", "problem"),
    [
        ("shop.stock", "", 'must be "module:name"'),
        ("shop:stok", "stock = 1", "Did you mean stock?"),
        ("shop:stock", "import loading_absent", "No module named 'loading_absent'"),
        ("shop:stock", "def", "SyntaxError"),
        ("shop:stock", "raise SystemExit(1)", "SystemExit"),
        ("loading_absent:stock", "", "Put loading_absent.py in"),
    ],
)
def test_a_failure_says_what_is_wrong(tmp_path, reference, source, problem):
    (tmp_path / "shop.py").write_text(source)
    with pytest.raises(UsageError) as raised:
        load_object(reference, tmp_path / "shop.toml")
    assert problem in str(raised.value)
