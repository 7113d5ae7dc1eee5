"""What a program needs to find the proxy and trust it: its port, variables and certificates.

It is quick to make, so that the program starts while the rest of Mellow is still being imported.
"""

import base64
import hmac
import json
import os
import shutil
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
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

from mellow.base.home import Home
from mellow.capture.http.policy import ROOT_VARIABLES, users_roots

_CLOCK_SKEW = timedelta(days=1)
_VALIDITY = timedelta(days=365)
_CACHED_HOSTS = 256

_SHIMS = Path(__file__).with_name("shims")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "MELLOW_PROXY")
_RUN_VARIABLES = ("MELLOW_AUTHORITY", "MELLOW_TRACEPARENT", "MELLOW_HOME", "MELLOW_PASSED_ON")
_BACKLOG = 1024


@dataclass(frozen=True, slots=True)
class ProxyEndpoint:
    """The listening socket, credentials and certificates of one run's proxy."""

    listener: socket.socket
    credentials: str
    """Every user of the machine can reach the port. Only the program is told these."""
    authority: "CertificateAuthority"
    folder: Path

    @property
    def url(self) -> str:
        return f"http://{self.credentials}@127.0.0.1:{self.listener.getsockname()[1]}"

    @property
    def authority_file(self) -> Path:
        return self.folder / "authority.pem"

    @property
    def roots_file(self) -> Path:
        return self.folder / "roots.pem"

    def is_authorized(self, authorization: bytes) -> bool:
        """Whether a Proxy-Authorization header's value holds this run's credentials."""
        given = authorization.strip().rpartition(b" ")[2]
        return hmac.compare_digest(given, base64.b64encode(self.credentials.encode()))

    def environment(self, user_environment: Mapping[str, str]) -> dict[str, str]:
        """The user's environment as the program gets it."""
        preload = f"--require {json.dumps(str(_SHIMS / 'node.cjs'), ensure_ascii=False)}"
        return {
            **{
                name: value
                for name, value in user_environment.items()
                if not _overrides_proxy(name)
            },
            **dict.fromkeys(_PROXY_VARIABLES, self.url),
            **dict.fromkeys(ROOT_VARIABLES, str(self.roots_file)),
            "MELLOW_AUTHORITY": str(self.authority_file),
            "MELLOW_PASSED_ON": " ".join([*_PROXY_VARIABLES, *ROOT_VARIABLES, *_RUN_VARIABLES]),
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(_SHIMS), user_environment.get("PYTHONPATH")])
            ),
            "NODE_OPTIONS": " ".join(filter(None, [preload, user_environment.get("NODE_OPTIONS")])),
        }


def _overrides_proxy(name: str) -> bool:
    return name.lower() in ("no_proxy", "http_proxy", "https_proxy")


@contextmanager
def open_endpoint(home: Home) -> Iterator[ProxyEndpoint]:
    """Make an endpoint in a private folder, which is removed afterwards."""
    folder = home.run_folder() / f"program-{os.urandom(16).hex()}"
    folder.mkdir(mode=0o700)
    try:
        with socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG) as listener:
            authority = CertificateAuthority(folder)
            endpoint = ProxyEndpoint(listener, f"mellow:{os.urandom(16).hex()}", authority, folder)
            endpoint.authority_file.write_bytes(authority.certificate)
            endpoint.roots_file.write_bytes(b"\n".join([*users_roots(), authority.certificate]))
            yield endpoint
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class CertificateAuthority:
    """A certificate authority for one run. `context_for(host)` gives a server's TLS context."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        # A run inside a run trusts two authorities, which must not share a name.
        self._name = _name(f"Mellow run {os.urandom(4).hex()}")
        own = self._builder(self._name, self._key, is_authority=True)
        self.certificate = self._sign(own)
        self.context_for = lru_cache(_CACHED_HOSTS)(self._context_for)

    def _context_for(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        # The Python shim knows its own run's certificates by this name.
        subject = _name(f"Recorded by Mellow {self._folder.name[-16:]}")
        builder = (
            self._builder(subject, key, is_authority=False)
            .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        # OpenSSL takes a key only from a file, so the key is encrypted while it is there.
        password = os.urandom(16).hex().encode()
        encryption = BestAvailableEncryption(password)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1", "h2"])  # The first, if the client has both.
        with NamedTemporaryFile(dir=self._folder, buffering=0) as file:
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption))
            file.write(self._sign(builder))
            context.load_cert_chain(file.name, password=password)
        return context

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *, is_authority: bool
    ) -> x509.CertificateBuilder:
        """An unsigned certificate. Python 3.13 demands the key identifiers and key usages."""
        moment = datetime.now(UTC)
        public_key = key.public_key()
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
            x509.CertificateBuilder()
            .issuer_name(self._name)
            .subject_name(subject)
            .public_key(public_key)
            .not_valid_before(moment - _CLOCK_SKEW)
            .not_valid_after(moment + _VALIDITY)
            .serial_number(x509.random_serial_number())
            .add_extension(constraints, critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
            .add_extension(issuer, critical=False)
        )

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host.rstrip(".").encode("idna").decode())
