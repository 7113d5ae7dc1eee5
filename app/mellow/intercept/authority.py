"""A certificate authority that lasts for one run. Its key never leaves memory."""

import os
import ssl
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_CLOCK_SKEW = timedelta(days=1)
_LIFE = timedelta(days=365)
_HOSTS_KEPT = 256


class Authority:
    """Python 3.13 refuses certificates without key identifiers and key usages."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        # A run inside a run trusts two authorities, which must not share a name.
        self._name = _name(f"Mellow run {os.urandom(4).hex()}")
        own = self._draft(self._name, self._key, is_authority=True)
        self.certificate = self._signed(own)
        self.context_for = lru_cache(_HOSTS_KEPT)(self._context_for)

    def _context_for(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        # The Python shim knows its own run's certificates by this name.
        subject = _name(f"Recorded by Mellow {self._folder.name[-16:]}")
        draft = (
            self._draft(subject, key, is_authority=False)
            .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        # OpenSSL takes a key only from a file, so even this one is locked while it is there.
        password = os.urandom(16).hex().encode()
        lock = BestAvailableEncryption(password)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with NamedTemporaryFile(dir=self._folder, buffering=0) as file:
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, lock))
            file.write(self._signed(draft))
            context.load_cert_chain(file.name, password=password)
        return context

    def _draft(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, is_authority: bool
    ) -> x509.CertificateBuilder:
        moment, public_key = datetime.now(UTC), key.public_key()
        life = moment - _CLOCK_SKEW, moment + _LIFE
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        constraints = x509.BasicConstraints(is_authority, path_length=0 if is_authority else None)
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=is_authority,
            crl_sign=is_authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder(self._name, subject, public_key, None, *life)
            .serial_number(x509.random_serial_number())
            .add_extension(constraints, critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
            .add_extension(issuer, critical=False)
        )

    def _signed(self, draft: x509.CertificateBuilder) -> bytes:
        return draft.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host.rstrip(".").encode("idna").decode())
