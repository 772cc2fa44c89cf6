"""The certificates of the mock hosts."""

import datetime
import itertools

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, directory, name):
        self.directory, self.name, self.key = directory, name, ec.generate_private_key(ec.SECP256R1())
        self.serials = itertools.count(1)
        self.path = directory / f"{name}.pem"
        self.path.write_bytes(self.sign(name, self.key, x509.BasicConstraints(True, None), 30))

    def sign(self, subject, key, extension, days):
        today = datetime.datetime.now(datetime.UTC)
        issuer, named = (x509.Name.from_rfc4514_string(f"CN={text}") for text in (self.name, subject))
        period = (today - datetime.timedelta(9), today + datetime.timedelta(days))
        builder = x509.CertificateBuilder(issuer, named, key.public_key(), next(self.serials), *period)
        return builder.add_extension(extension, False).sign(self.key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, name, days=30):
        """Returns a file with the certificate and its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self.sign("host", key, x509.SubjectAlternativeName([x509.DNSName(name)]), days)
        path = self.directory / f"{self.name}-{next(self.serials)}.pem"
        path.write_bytes(
            certificate + key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return path
