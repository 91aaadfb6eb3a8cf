"""On loopback: an OpenID Connect issuer that can misbehave, and a collector of OTLP spans."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

SECRET = b"a published HMAC key of 32 bytes"
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
NEW_KEY = ec.generate_private_key(ec.SECP256R1())


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


class Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


def published(algorithm, key, **fields):
    public = key if algorithm == "HS256" else key.public_key()
    return jwt.get_algorithm_by_name(algorithm).to_jwk(public, True) | {"kid": algorithm} | fields


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Documents)
        self.url = f"http://127.0.0.1:{self.server_port}/realm/"
        self.reset()

    def reset(self):
        self.is_up, self.fetches = True, 0
        self.metadata = {"issuer": self.url, "jwks_uri": f"{self.url}keys"}
        self.keys = [published(*pair) for pair in [*KEYS.items(), ("HS256", SECRET)]]
        self.keys += [{"kty": "unheard of"}, published("ES256", NEW_KEY, kid="enc", use="enc")]

    def bearer(self, algorithm="RS256", key=None, kid=None, **changes):
        claims = {"iss": self.url, "aud": "classifyd", "sub": "ana", "groups": ["staff", "ml"]}
        claims |= {"exp": time.time() + 600} | changes
        payload = json.dumps({name: one for name, one in claims.items() if one is not None})
        key, header = key or KEYS.get(algorithm), {"kid": kid or algorithm}
        token = jwt.api_jws.encode(payload.encode(), key, algorithm, header)
        return {"authorization": f"Bearer {token}"}


class Documents(Quiet):
    def do_GET(self):
        issuer = self.server
        issuer.fetches += self.path == "/realm/keys"
        documents = {
            "/realm/.well-known/openid-configuration": issuer.metadata,
            "/realm/keys": {"keys": issuer.keys},
        }
        self.send_response(200 if issuer.is_up else 502)
        self.end_headers()
        self.wfile.write(json.dumps(documents[self.path]).encode())


class Collector(ThreadingHTTPServer):
    """`environment` starts a command that exports to it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Spans)
        self.bodies, url = [], f"http://127.0.0.1:{self.server_port}"
        self.environment = ["env", f"OTEL_EXPORTER_OTLP_ENDPOINT={url}", "no_proxy=*"]


class Spans(Quiet):
    def do_POST(self):
        if self.path == "/v1/traces":
            self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()
