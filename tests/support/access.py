"""API keys, and a mock OpenID Connect issuer on loopback."""

import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.api_requests import assert_success

AUDIENCE = "simfuse-api"


def build_bearer_headers(secret):
    """Return the headers that authenticate with `secret`."""
    return {"Authorization": f"Bearer {secret}"}


def create_key(api, scope, datasets=None, **options):
    """Create a key, and return its id and headers. `datasets` are names or paths."""
    dataset_names = datasets and [dataset.rsplit("/", 1)[-1] for dataset in datasets]
    key = assert_success(
        api.post(
            "/v1/keys", json={"name": scope, "scope": scope, "datasets": dataset_names} | options
        )
    )
    return key["id"], build_bearer_headers(key["key"])


def generate_signing_key():
    """Return a new RSA private key."""
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


class MockIssuer(ThreadingHTTPServer):
    """An OIDC issuer that serves its discovery document and signing keys."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _IssuerHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.keys = {"first": generate_signing_key()}
        self.key_fetch_count = 0
        self.is_available = True

    @classmethod
    @contextmanager
    def start_server(cls):
        """Serve on a thread, and yield the issuer."""
        with cls() as issuer:
            Thread(target=issuer.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield issuer
            finally:
                issuer.shutdown()

    def build_claims(self, **overrides):
        """Return valid claims with `overrides` applied. An override of None omits the claim."""
        defaults = {"iss": self.url, "aud": AUDIENCE, "sub": "ada", "exp": time.time() + 3600}
        defaults |= {"scope": "openid simfuse:read"}
        return {name: value for name, value in (defaults | overrides).items() if value is not None}

    def create_token(self, kid="first", key=None, **overrides):
        """Return the headers of a token that is signed by `key`, or else by the key `kid`."""
        signer = jwt.Key.load(key or self.keys[kid], "RS256")
        return build_bearer_headers(
            jwt.encode(self.build_claims(**overrides), signer, "RS256", headers={"kid": kid})
        )


class _IssuerHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        issuer.key_fetch_count += self.path == "/keys"
        keys = [
            jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": kid}
            for kid, key in issuer.keys.items()
        ]
        discovery = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
        documents = {"/.well-known/openid-configuration": discovery, "/keys": {"keys": keys}}
        self.send_response(200 if issuer.is_available else 503)
        self.end_headers()
        self.wfile.write(json.dumps(documents[self.path]).encode())

    def log_message(self, *_):
        pass
