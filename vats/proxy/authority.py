"""A certificate authority for one run. Its key is never written anywhere."""

import secrets
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.x509.oid import ExtendedKeyUsageOID

from vats.hosts import LOOPBACK, is_address
from vats.proxy.network import ManyRecords

_PEM = serialization.Encoding.PEM
_VALID = timedelta(days=-1), timedelta(days=365)
_USES = "digital_signature content_commitment key_encipherment data_encipherment key_agreement"
_SIGNING_ONLY = x509.KeyUsage(
    **dict.fromkeys([*_USES.split(), "encipher_only", "decipher_only"], False),
    key_cert_sign=True,
    crl_sign=True,
)


class Authority:
    def __init__(self) -> None:
        self._key, self._name = ec.generate_private_key(ec.SECP256R1()), _name("fence exec")
        self._contexts: dict[str, ssl.SSLContext] = {}
        identifier = x509.SubjectKeyIdentifier.from_public_key(self._key.public_key())
        is_root = x509.BasicConstraints(ca=True, path_length=0)
        self.certificate = self._signed(
            self._name, self._key, [is_root, _SIGNING_ONLY], [identifier]
        )

    def context(self, host: str) -> ssl.SSLContext:
        """With which to answer as that host."""
        if host not in self._contexts:
            self._contexts[host] = self._new_context(host)
        return self._contexts[host]

    def _new_context(self, host: str) -> ssl.SSLContext:
        key, password = ec.generate_private_key(ec.SECP256R1()), secrets.token_hex(32).encode()
        names = [x509.IPAddress(ip_address(host)) if is_address(host) else x509.DNSName(host)]
        extensions = [
            x509.SubjectAlternativeName(names + [x509.DNSName("localhost")] * (host == LOOPBACK)),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        locked = serialization.BestAvailableEncryption(password)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sslobject_class = ManyRecords
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile() as file:  # OpenSSL reads only files.
            file.write(key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, locked))
            file.write(self._signed(_name("a lent API"), key, [], extensions))
            file.flush()
            context.load_cert_chain(file.name, password=password)
        return context

    def _signed(
        self,
        name: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        critical: list[x509.ExtensionType],
        others: list[x509.ExtensionType],
    ) -> bytes:
        start, end = (datetime.now(UTC) + each for each in _VALID)
        serial = x509.random_serial_number()
        draft = x509.CertificateBuilder(self._name, name, key.public_key(), serial)
        for extension in [*critical, *others]:
            draft = draft.add_extension(extension, critical=extension in critical)
        draft = draft.not_valid_before(start).not_valid_after(end)
        return draft.sign(self._key, SHA256()).public_bytes(_PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
