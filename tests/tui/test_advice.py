from pathlib import Path

import pytest

from mellow.tui.advice import with_keys
from mellow.tui.keymap import Keymap


@pytest.mark.parametrize(
    ("advice", "shown"),
    [
        ("Try `mellow replay 2 --url URL`.", "Try `e` on #2 in Insights."),
        ("`mellow fork 4 --model M` goes on.", "`f` on #4 in Traces goes on."),
        ("`mellow diff 3 9` compares.", "`d` on #3 and #9 in Insights compares."),
        ("No. `mellow trace` lists them.", "No. The Traces tab (`2`) lists them."),
        ("See `mellow log status:429`.", "See the filter `status:429`."),
        ("Try it with `mellow doctor --probe`.", "Try it with `P` in Server."),
        ("`mellow show` or `mellow trace 1`", "`enter` in Insights or `t` on #1 in Insights"),
        ("`mellow why 1`, `mellow verify`", "`w` on #1 in Insights, `v` in Insights"),
        ("`mellow serve` starts it.", "`A` starts it."),
        ("Use `mellow prune`", "Use Settings (`,`)"),
        ("Record with `mellow run -- CMD`.", "Record with `mellow run -- CMD`."),
    ],
)
def test_advice_names_the_key_that_does_what_a_command_does(advice, shown):
    assert with_keys(advice, Keymap({}, Path())) == shown


def test_advice_names_the_users_own_key():
    keymap = Keymap({"traces": {"f": "f9"}}, Path())
    assert with_keys("`mellow fork 4`", keymap) == "`f9` on #4 in Traces"
