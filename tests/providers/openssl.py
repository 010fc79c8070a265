"""The openssl command as an independent signer and key maker."""

import shutil
import subprocess

import pytest

KINDS = {
    "ed25519": ["-algorithm", "ed25519"],
    "rsa": ["-algorithm", "rsa", "-pkeyopt", "rsa_keygen_bits:2048"],
    "rsa1024": ["-algorithm", "rsa", "-pkeyopt", "rsa_keygen_bits:1024"],
    "p256": ["-algorithm", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "p384": ["-algorithm", "ec", "-pkeyopt", "ec_paramgen_curve:P-384"],
}


def openssl(*arguments, input=b""):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    return subprocess.run(["openssl", *map(str, arguments)], input=input, capture_output=True, check=True).stdout


class KeyPair:
    def __init__(self, kind, directory):
        self.kind = kind
        self.path = directory / f"{kind}.pem"
        self.private = openssl("genpkey", *KINDS[kind]).decode()
        self.path.write_text(self.private)
        self.pem = openssl("pkey", "-in", self.path, "-pubout").decode()
        self.der = openssl("pkey", "-in", self.path, "-pubout", "-outform", "DER")

    def certificate(self):
        return openssl("req", "-new", "-x509", "-key", self.path, "-subj", "/CN=shop.test").decode()

    def sign(self, message, hash="sha256", *options):
        if self.kind != "ed25519":
            return openssl("dgst", f"-{hash}", *options, "-sign", self.path, input=message)
        file = self.path.with_suffix(".message")
        file.write_bytes(message)
        return openssl("pkeyutl", "-sign", "-rawin", "-inkey", self.path, "-in", file)
