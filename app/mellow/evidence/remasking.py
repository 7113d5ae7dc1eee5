"""Masks in an export what the log holds in clear, because it was not yet known to be a secret."""

from dataclasses import replace
from typing import Any

from mellow.masking.candidates import Candidates
from mellow.masking.finder import find_secrets
from mellow.masking.masker import Masker
from mellow.masking.streams import mask_fragments
from mellow.masking.values import is_distinctive, looks_random
from mellow.records import Content, Mask, Payload, Record
from mellow.store.chain import Sealed, leaf
from mellow.store.sealed import SealedLog
from mellow.text import well_formed

_TEXT_FIELDS = ("summary", "error", "url", "host", "model", "agent", "tool", "finish_reason")


class Remasker:
    """Give it all that will be exported with `learn_from`, and then mask each record."""

    def __init__(self, log: SealedLog, masker: Masker) -> None:
        """The masker is one `of_known_secrets`."""
        self._log = log
        self._masker = masker
        self._candidates = Candidates()
        self._pieces_read: set[int] = set()
        self._is_needed = False

    def learn_from(self, record: Record, *, with_content: bool) -> None:
        texts = [_text_of(record)]
        if with_content and record.seq:
            content = self._log.content(record.seq, self._pieces_read)
            texts.append(content.output.encode())
            for side in filter(None, (content.request, content.response)):
                texts += ["\n".join(value for _, value in side.headers).encode(), side.body]
        self.learn_from_text(b"\n".join(texts))

    def learn_from_text(self, data: bytes) -> None:
        masker = self._masker
        # A mask is a keyed hash, so clear text can be tested against it.
        by_token = {masker.token(text): text for text in self._candidates.in_text(data)}
        secrets = [by_token[token] for token in self._log.masks_among(by_token)]
        # An earlier release recognised fewer forms.
        found = [find.secret for find in find_secrets(data) if looks_random(find.secret)]
        for secret in secrets + found:
            if is_distinctive(secret) and "__mask" not in secret:
                masker.known.pin(secret)
        self._is_needed = self._is_needed or bool(masker.find(data))

    def text(self, text: str) -> str:
        return self._masker.text(text)

    def masked(self, sealed: Sealed) -> Sealed:
        """The same object if nothing in it has to be masked."""
        if not self._is_needed:
            return sealed
        record = self._record(sealed.record)
        content = sealed.content and self._content(sealed.content, sealed.record.url)
        if (record, content) == (sealed.record, sealed.content):
            return sealed
        # With the salt or the digest, anyone could test guesses of the secret against a hash.
        masked = sealed._replace(record=record, content=content, salt=b"")
        original_leaf = leaf(sealed.record, sealed.digest)
        if leaf(record, sealed.digest) == original_leaf:
            return masked._replace(is_remasked=content is not None)
        return masked._replace(is_remasked=True, digest=b"", leaf=original_leaf)

    def _record(self, record: Record) -> Record:
        texts = {name: getattr(record, name) for name in _TEXT_FIELDS}
        masked: dict[str, Any] = {name: self.text(text) for name, text in texts.items() if text}
        return record._replace(**masked)

    def _content(self, content: Content, url: str | None) -> Content:
        masks = self._masker.url(url or "")[1]
        request = content.request
        if request:
            request, more = self._payload(request)
            masks += more
        response = content.response
        if response:
            joined = replace(response, body=mask_fragments(self._masker, response.body))
            response, _ = self._payload(joined)
        return replace(
            content,
            request=request,
            response=response,
            masks=list(dict.fromkeys([*content.masks, *masks])) if masks else content.masks,
            output=self.text(content.output),
        )

    def _payload(self, payload: Payload) -> tuple[Payload, list[Mask]]:
        body, masks = self._masker.data(payload.body)
        headers = []
        for name, value in payload.headers:
            masked, more = self._masker.data(value.encode(), f"header {name.lower()}")
            headers.append((name, masked.decode()))
            masks += more
        return replace(payload, headers=headers, body=body), masks


def _text_of(record: Record) -> bytes:
    return well_formed("\n".join(getattr(record, name) or "" for name in _TEXT_FIELDS)).encode()
