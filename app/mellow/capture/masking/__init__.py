"""Takes secrets out of traffic before anything is stored or shown."""

from mellow.capture.masking.candidates import Candidates
from mellow.capture.masking.commands import masked_command, options_in, pin_secrets
from mellow.capture.masking.escapes import holds
from mellow.capture.masking.finder import find_secrets
from mellow.capture.masking.masker import (
    TOKEN,
    ByModel,
    Masker,
    MaskerState,
    differ_only_in_masks,
    fit_to_print,
)
from mellow.capture.masking.matches import fast_find
from mellow.capture.masking.names import is_secret_header
from mellow.capture.masking.restoring import LEFT_OUT, Asker, MissingSecret, Restorer, put_back
from mellow.capture.masking.streams import mask_fragments, mask_so_far, remember_cut_secrets
from mellow.capture.masking.values import (
    is_distinctive,
    is_placeholder,
    looks_generated,
    looks_random,
)

__all__ = [
    "LEFT_OUT",
    "TOKEN",
    "Asker",
    "ByModel",
    "Candidates",
    "Masker",
    "MaskerState",
    "MissingSecret",
    "Restorer",
    "differ_only_in_masks",
    "fast_find",
    "find_secrets",
    "fit_to_print",
    "holds",
    "is_distinctive",
    "is_placeholder",
    "is_secret_header",
    "looks_generated",
    "looks_random",
    "mask_fragments",
    "mask_so_far",
    "masked_command",
    "options_in",
    "pin_secrets",
    "put_back",
    "remember_cut_secrets",
]
