"""Texts that are nearly filters, to reach further into the parser than random text does."""

from hypothesis import strategies as st

from mellow.store.filters.keys import KEYS_BY_NAME

_VALUES = [
    "a", "model", "ok", "true", "null", "5xx", "200", "1.5k", "2s", "9" * 18, "*", "a*", "?", "é",
    "%", "_", "\\", "'", '"a b"', '"\\""', "/a+/", "/(/", "a=b", "a,b", "today", "14:30", "25:61",
    "2027-01-31", "0001-01-01", "9999-12-31T23:59-12", "999999999w", "jan31", "NEAR", "^a", "\0",
    "\ud83d", "\U0010fffd", "²", "';--",
]  # fmt: skip
_OPERATORS = [":", ":", ":", "=", "!=", "~", ">", "<="]
_JOINTS = [" ", " ", " ", " OR ", " -", " (", ") ", ",", ""]


def filter_like_text(random):
    def term():
        key = random.choice(list(KEYS_BY_NAME)) + random.choice(_OPERATORS)
        return random.choice([key, key, ""]) + random.choice(_VALUES) + random.choice(_JOINTS)

    return "".join(term() for _ in range(random.randint(1, 3)))


filter_like_texts = st.randoms(use_true_random=True).map(filter_like_text)
