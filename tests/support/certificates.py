"""A throw-away certificate authority for the test cluster."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


class Authority:
    def __init__(self, folder):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "canary-test-ca")])
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.certificate, _ = self._sign(
            "ca", self._key, self._name, [x509.BasicConstraints(True, None), usage]
        )

    def issue(self, name, *, group=None, addresses=()):
        """The paths of a new certificate and its key, good for a client or a server."""
        subject = [x509.NameAttribute(NameOID.COMMON_NAME, name)]
        if group:
            subject.append(x509.NameAttribute(NameOID.ORGANIZATION_NAME, group))
        hosts = [x509.IPAddress(ipaddress.ip_address(address)) for address in addresses]
        key = ec.generate_private_key(ec.SECP256R1())
        extensions = [x509.SubjectAlternativeName(hosts)] if hosts else []
        return self._sign(name, key, x509.Name(subject), extensions)

    def _sign(self, name, key, subject, extensions):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + timedelta(days=7),
        )
        for extension in [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *extensions,
        ]:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        pem = serialization.Encoding.PEM
        certificate_path, key_path = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        certificate_path.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        key_path.write_bytes(
            key.private_bytes(
                pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )
        return certificate_path, key_path
