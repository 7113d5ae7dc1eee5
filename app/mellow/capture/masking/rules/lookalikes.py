"""Tells a secret from what only looks like one: a variable, a type, a label or a sentence.

Prompts are full of code that talks about secrets and holds none.
"""

import re

from mellow.capture.masking.names import Strength, words_of
from mellow.capture.masking.rules.source import Name, Source, Value
from mellow.capture.masking.values import (
    is_hexadecimal,
    is_path_or_address,
    looks_chosen,
    looks_generated,
    looks_like_a_key,
    looks_random,
)

# What follows a closing quote in code.
_AFTER_A_STRING = re.compile(r"[\s,;)\]}]|[+.:%]\s|\.\w+[.(]|\+[\w.]+(?:\+|\Z)|\\[nrt]")
_ENDS_A_LINE = re.compile(rb"[ \t\r]*+(?:[\n\"]|\\++\"|\Z)| ++#")
# A variable or an attribute, and perhaps more of an expression.
_CODE = re.compile(
    r"[!&*@$~-]{0,2}[A-Za-z_$][\w$]*(?:\??\.[A-Za-z_$#][\w$]*|::\w+|->\w+)*(?P<more>[(\[<,;)}|&?].*)?"
)
_CALL_OR_ATTRIBUTE = re.compile(r"[A-Za-z_]{1,24}\d{0,3}(?:\.\w{1,24})*(?:\.[a-z_]{2,}|[(\[].*)")
_TYPE_OR_KEYWORD = re.compile(
    r"(?i:str|bytes|int|bool|boolean|number|object|text|unknown|undefined|nil|optional|required"
    r"|yes|no|on|off|await|new|not|lambda|function|async|typeof|self|this|value|default|varchar|write|inherit)"
    r"|(?:[A-Z][a-z]+)+|[A-Z_]+"
)
ABOUT_SECRETS = re.compile(r"(?i)pass|pwd|\bpw|secret|key|token|cred|auth")
_COMMON_WORD = re.compile(r"\b(?:the|an?|to|of|for|is|if|or|in|and|with|used?|that|not)\b")
_PLACEHOLDERS = re.compile(r"[$%#]?[{(]+[^})]*[})]+s?")
# The word for a password or a key in a file of translations.
_TRANSLATION = re.compile(
    r"(?:Passwort|Kennwort|Wachtwoord|Contraseña|Mot de passe|Senha|Lösenord|Hasło|API[- ]\D+)"
    r"(?: \D*)?|[^\x00-\x7f\d]+"
)
_WALLET_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")
_USER_AND_PASSWORD = re.compile(r"(?:admin|root|neo4j|user|elastic)[:/]\w{6,}")
# A package's version, or a form's validation rules.
_VERSION_OR_RULES = re.compile(r"[~^>=]*\d+\.\d+\.[\w.-]+|(?:required|nullable|sometimes)\|.*")
# `${name}`, `{{name}}`, `{name}`, `%(name)s`, or a regular expression.
TEMPLATE = re.compile(r"\$\{|\{\{|\{[\w.!]*\}|%\(\w+\)s|\(\?[:P]")


def suits(strength: Strength, value: str) -> bool:
    """Whether a value is a secret under a name of this strength."""
    if strength == Strength.WEAK:
        return looks_like_a_key(value) and not _WALLET_ADDRESS.fullmatch(value)
    if strength == Strength.LIKELY:
        return looks_generated(value) or _USER_AND_PASSWORD.fullmatch(value) is not None
    return strength == Strength.STRONG


def is_secret_string(name: Name, value: Value, *, may_end_a_string: bool) -> bool:
    """Whether a quoted value is a secret."""
    text = value.text
    # The quote may close a string, as in `input("Password: ")`.
    if may_end_a_string and _AFTER_A_STRING.match(text) and not looks_random(text):
        return False
    if name.strength < Strength.STRONG:
        is_an_id = name.text == "key" and "-" in text and is_hexadecimal(text)
        is_secret = suits(name.strength, text) and not is_code_or_path(text)
        return is_secret and not is_an_id
    if _VERSION_OR_RULES.fullmatch(text):
        return False
    if is_path_or_address(text):
        return looks_random(text) and "://" not in text
    if TEMPLATE.search(text):
        return looks_random(text) or looks_generated(_PLACEHOLDERS.sub("", text))
    if _TRANSLATION.fullmatch(text):
        return False
    if looks_generated(text):
        return True
    if text[0].isspace() or text.count("\n") > 1 or "\\x" in text:
        return False
    # Labels, variables' names and messages: REFRESH_TOKEN = "refresh_token", "Password is short".
    words = words_of(text)
    is_label = words_of(name.text)[-len(words) :] == words
    if name.text.isupper() and text.endswith(name.text):
        is_label = True
    is_mention = ABOUT_SECRETS.search(text) and (text.isupper() or " " in text or is_label)
    is_sentence = text.count(" ") >= 3 and len(_COMMON_WORD.findall(text)) > text.count(" ") / 8
    return not is_mention and not is_sentence


def is_secret_variable(name: Name, value: Value) -> bool:
    """Whether the value of `NAME=value`, as in a .env file or a shell, is a secret."""
    text = value.text
    if text.startswith("$") and not looks_random(text):
        return False
    if name.text.lower() == "pwd":
        return not text.startswith(("/", "`")) and not is_code_or_path(text)
    return suits(name.strength, text) and not is_code_or_path(text)


def is_secret_setting(source: Source, name: Name, value: Value) -> bool:
    """Whether a bare value on a line of its own is a secret in YAML or INI, and not code."""
    text = value.text
    if name.strength < Strength.STRONG or not _ENDS_A_LINE.match(source.text, value.end):
        return is_secret_word(name, value)
    if _VERSION_OR_RULES.fullmatch(text):
        return False
    if " " in text:
        return not _COMMON_WORD.search(text.lower()) and not ABOUT_SECRETS.search(text)
    if len(text) < 5 or is_code_or_path(text) or text.startswith(("$", "!", "*", "&")):
        return looks_random(text) and not is_code_or_path(text)
    if not _CODE.fullmatch(text) or looks_random(text) or looks_chosen(text):
        return True
    # It could be a variable or a type. A variable is also used nearby.
    if _TYPE_OR_KEYWORD.fullmatch(text) and text.upper() != text.lower():
        return False
    word = source.text[value.start : value.end]
    is_used = source.text.count(word, max(0, value.start - 2000), value.end + 2000) > 1
    if looks_generated(text):
        return not (is_used and ABOUT_SECRETS.search(text) and "_" in text)
    is_spaced = source.text.startswith(b" = ", name.end)
    is_name = "_" in text or (is_spaced and bool(ABOUT_SECRETS.search(text)))
    return not is_used and not is_name


def is_secret_word(name: Name, value: Value) -> bool:
    """Whether a bare value in the middle of a line is a secret. Most there are variables."""
    text = value.text
    if is_code_or_path(text):
        return False
    if looks_random(text):
        return True
    if name.strength == Strength.STRONG and looks_chosen(text):
        return True
    code = _CODE.fullmatch(text)
    if code and (code["more"] or "." in text or "_" in text):
        return False
    is_plain = not text[0].isalnum() or "=" in text
    return not is_plain and suits(min(name.strength, Strength.LIKELY), text)


def is_code_or_path(text: str) -> bool:
    """Whether it is a call, an attribute, a template, a path or an address."""
    if is_path_or_address(text):
        return True
    head = re.split(r"[(\[]", text, maxsplit=1)[0]
    if _CALL_OR_ATTRIBUTE.fullmatch(text) and not any(map(looks_random, head.split("."))):
        return len(head) > 3 or not looks_random(text)
    return bool(TEMPLATE.search(text)) and not looks_random(text)
