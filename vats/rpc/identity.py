"""A vat's TLS key. Peers know it by its pin, so its certificate is only an envelope.

The key is derived from the vat's secret. Whatever keeps the vat's tokens good, such as a restart,
a move or a backup, therefore keeps the pin in its webkeys good too.
"""

import ssl
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from vats.errors import FenceError
from vats.files import secret_in, write_private
from vats.keys.addresses import pin_of

_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "vat")])
_ALWAYS = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def own_pin(folder: Path) -> str:
    """That of the vat which keeps its state in `folder`."""
    return _pin(_private_key(folder).public_key())


def pin_in(certificate: bytes) -> str | None:
    try:
        return _pin(x509.load_der_x509_certificate(certificate).public_key())
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        return None


def server_context(folder: Path) -> ssl.SSLContext:
    key, path = _private_key(folder), folder / "tls.pem"  # OpenSSL reads only files.
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.num_tickets = 0  # A resumed session would show no key to pin.
    try:
        if not (path.exists() and path.read_bytes().startswith(pem)):
            write_private(path, pem + _certificate(key))
        context.load_cert_chain(path)
    except ssl.SSLError:
        raise FenceError(f"{path} is damaged; remove it, and it is made again") from None
    except OSError as error:
        raise FenceError(f"cannot keep the TLS key in {path}: {error.strerror}") from None
    return context


def _private_key(folder: Path) -> ec.EllipticCurvePrivateKey:
    # The 16 spare bytes leave the remainder no bias worth the name.
    seed = HKDF(SHA256(), 48, None, b"goodfences tls").derive(secret_in(folder))
    return ec.derive_private_key(int.from_bytes(seed) % (_P256_ORDER - 1) + 1, ec.SECP256R1())


def _pin(key: PublicKeyTypes) -> str:
    return pin_of(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))


def _certificate(key: ec.EllipticCurvePrivateKey) -> bytes:
    draft = x509.CertificateBuilder().subject_name(_NAME).issuer_name(_NAME).serial_number(1)
    draft = draft.public_key(key.public_key()).not_valid_before(_ALWAYS[0])
    return draft.not_valid_after(_ALWAYS[1]).sign(key, SHA256()).public_bytes(Encoding.PEM)
