"""A model's opinion of a failed run, and the transcript that it reads."""

from mellow.analysis.opinion.asking import (
    MOST_TOKENS,
    Change,
    Inquiry,
    Opinion,
    prepare_inquiry,
    prompt_for,
)
from mellow.analysis.opinion.transcript import Transcript, load_transcript

__all__ = [
    "MOST_TOKENS",
    "Change",
    "Inquiry",
    "Opinion",
    "Transcript",
    "load_transcript",
    "prepare_inquiry",
    "prompt_for",
]
