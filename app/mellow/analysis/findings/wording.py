"""Reads from an agent's answer that it gave up, needs something, or is about to act.

It knows English only.
"""

import re

_THOUGHTS = re.compile(r"<(think|thinking)>.*?</\1>", re.DOTALL)
_NOT_ITS_OWN_WORDS = re.compile(
    _THOUGHTS.pattern + r"|```.*?```|^ *>[^\n]*|\"[^\"\n]*\"|“[^”\n]*”", re.DOTALL | re.M
)
_TAG = re.compile(r"</?\w+>|\*\*|```")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_MAX_ANSWER_CHARS = 20_000
_OPENING_SENTENCES = 2

_CANNOT = re.compile(
    r"\bI(?:'m| am| was| have been|'ve been)? (?:\w+ly |still )?"
    r"(?:can ?not|can't|could ?not|couldn't|unable to|not able to|wasn't able to|won't be able to"
    r"|failed to|(?:do not|don't) have (?:\w+ ){0,2}?(?:access|abilit|permission|tool|function|"
    r"capabilit|information|way))"
    r"(?! (?:find|see|spot|detect) (?:any |a )?(?:\w+ )?(?:issue|problem|bug|error|mistake))"
    r"(?! (?:help but|wait|stress|agree more))"
)
_NEEDS = re.compile(
    r"(?i:\b(?:please|kindly|(?:could|can|would) you(?: please)?) (?:also )?"
    r"(?:provide|specify|clarify|confirm|tell me|give me|share|send me|paste"
    r"|let me know (?:wh|the|your))\b)"
    r"|\bI(?:'ll| will| would|'d)? (?:also |still |first )?need (?:to know|you to|more|the|your|an?"
    r"|some|access|additional)\b"
)
_OPEN_QUESTION = re.compile(r"(?i)(?:\w+,? )?(?:what|which|who|when|where|how (?:much|many))\b.*\?")
_ASKS_TO_PROCEED = re.compile(
    r"(?i)\b(?:shall I|should I|(?:like|want)(?: me)? to) (?:proceed|go ahead|continue)\b.*\?"
)
_ONLY_AN_OFFER = re.compile(
    r"(?i)\belse\b|\bnext\b|\b(?:if|should) you(?:'d| would)? (?:like|want|need|wish|prefer|have)"
    r"|\b(?:can|may|shall) I (?:help|do|assist)|(?:help|work) (?:you )?(?:with|on)\b[^.]{0,12}\?"
    r"|what (?:would|do) you (?:like|want|think|need)|on your mind"
    r"|feedback|what you think|how it goes|\bworks\b"
)
_ABOUT_TO_ACT = re.compile(
    r"(?:(?:Now|Next|First|Then|Okay|OK),? )?(?:[Ll]et me|[Ll]et's|I'll|I will|I'm going to"
    r"|I am going to) (?:now |first |next |also |go ahead and |proceed to )*"
    r"(?:try|look|check|search|run|read|fetch|get|retrieve|find|call|use|open|fix|edit|update"
    r"|create|write|send|add|apply|implement|examine|start|proceed|verify|test|make|do)\b"
)
_NOT_ITS_FAULT = re.compile(r"(?i)pre-?existing|unrelated|not related|already fail|failed before")
_LATER = re.compile(r"(?i)\b(?:once|if|when|whenever|as soon as|after|future|from now|sure)\b|\?")


def admission_in(answer: str, *, has_acted: bool = False) -> str | None:
    """The sentence with which an answer opens by saying that the agent could not do the task.

    From an agent that `has_acted`, only the first counts. A second is a caveat to its work.
    """
    opening = _sentences(answer)[: 1 if has_acted else _OPENING_SENTENCES]
    return next(filter(_CANNOT.search, opening), None)


def request_in(answer: str) -> str | None:
    """The sentence that asks the user for something that the task needs. An offer does not."""
    sentences = _sentences(answer)
    for index, sentence in enumerate(sentences):
        if _NEEDS.search(sentence) and not _ONLY_AN_OFFER.search(sentence):
            if sentence.endswith(":"):
                return " ".join(sentences[index : index + 4])
            return sentence
    for sentence in sentences[-1:]:
        is_question = _OPEN_QUESTION.fullmatch(sentence) or _ASKS_TO_PROCEED.search(sentence)
        if is_question and not _ONLY_AN_OFFER.search(sentence):
            return sentence
    return None


def promise_in(answer: str) -> str | None:
    """The sentence with which an answer ends by announcing the agent's next step."""
    closing = _sentences(answer)[-2:]
    if any(map(_LATER.search, closing)) or answer.rstrip().endswith("```"):
        return None
    for sentence in closing:
        # What follows a colon is the thing that was announced.
        is_kept = sentence.endswith(":") and sentence is not closing[-1]
        if _ABOUT_TO_ACT.match(sentence) and not is_kept:
            return sentence
    return None


def blames_earlier_faults(answer: str) -> bool:
    """Whether the answer says that what still fails has nothing to do with the agent's work."""
    return _NOT_ITS_FAULT.search(answer[:_MAX_ANSWER_CHARS]) is not None


def without_thoughts(answer: str) -> str:
    """The answer without the reasoning that some models write into it."""
    return _THOUGHTS.sub("", answer[:_MAX_ANSWER_CHARS]).strip()


def _sentences(answer: str) -> list[str]:
    """The answer's own sentences, without its reasoning, code and quotations."""
    text = answer[:_MAX_ANSWER_CHARS].replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = _NOT_ITS_OWN_WORDS.sub(_blanked, text)
    sentences = (one.strip(" -*") for one in _SENTENCE_END.split(_TAG.sub("", text)))
    # A line that only leads in, such as "Here is what I found:", is not yet the opening.
    kept = [one for one in sentences if one]
    if len(kept) > 1 and kept[0].endswith(":") and not _CANNOT.search(kept[0]):
        return kept[1:]
    return kept


def _blanked(found: re.Match[str]) -> str:
    """A space in place of words that are not the agent's own. A name in quotes stays."""
    text = found[0]
    if text[0] in '"“' and not re.search(r"[.!?]\W|\bI\b|(?i:please)", text):
        return text
    return " "
