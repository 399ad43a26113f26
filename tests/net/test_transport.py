"""Proxy variables, CA variables and response headers, against servers on loopback."""

import os
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import salf_async
from salf_async.net import endpoint, retrying_client
from tests.helpers.judging import create_numbered_items, run_llm_detector
from tests.helpers.provider import (
    SimulatedProvider,
    create_completion,
    create_error_response,
    format_verdict,
)

CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in CA_VARIABLES:
            monkeypatch.delenv(name)
    monkeypatch.setattr(retrying_client, "INITIAL_BACKOFF", 0.001)
    monkeypatch.setattr(retrying_client, "OUTAGE_TIMEOUT", 0)


@pytest.fixture
def remote_loopback(monkeypatch):
    """Apply the proxy variables to loopback addresses, which otherwise bypass every proxy."""
    monkeypatch.setattr(endpoint, "is_local_host", lambda _: False)


def send_request(server, host="127.0.0.1", **settings):
    settings = {"model.base_url": server.url.replace("127.0.0.1", host), **settings}
    assert not run_llm_detector(server, create_numbered_items(1), settings).value.abstained


def create_self_signed_context(path, host="localhost", valid_days=1):
    """Write a CA:TRUE certificate, as `openssl req -x509` does, and return a server context."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    validity = now - timedelta(days=9), now + timedelta(days=valid_days)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity)
    builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=None), True)
    if host:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    pem = serialization.Encoding.PEM
    Path(path).write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    Path("key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(path, "key.pem")
    return context


def create_ca_signed_context(path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    Path(path).parent.mkdir(exist_ok=True)
    authority.cert_pem.write_to_path(path)
    return context


@contextmanager
def serve_tunnel(server):
    """Yield the address of a CONNECT proxy to `server`, and the request heads that it receives."""
    request_heads = []

    def copy_stream(source, destination):
        with suppress(OSError):
            while data := source.recv(65536):
                destination.sendall(data)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            request_heads.append(self.request.recv(65536).decode())
            with socket.create_connection(("127.0.0.1", server.port)) as upstream:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                sockets = upstream, self.request
                threading.Thread(target=copy_stream, args=sockets, daemon=True).start()
                copy_stream(self.request, upstream)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{proxy.server_address[1]}", request_heads
        finally:
            proxy.shutdown()


def test_non_ascii_response_header_is_ignored():
    responses = [
        (200, create_completion(format_verdict(True)), {"x-region": "北京"}),
        create_error_response(429, "Slow down", headers={"server": "café", "retry-after": "一"}),
    ]
    with SimulatedProvider(lambda _: responses.pop()) as server:
        send_request(server)
    assert len(server.requests) == 2


def test_http_detector_ignores_non_ascii_response_header():
    with SimulatedProvider(lambda _: (200, {"score": 0.75}, {"x-region": "北京"})) as server:
        options = {"url": server.url, "request": {"text": "$text"}, "score_path": "score"}
        result = salf_async.detect(
            "http",
            create_numbered_items(2),
            split="all",
            set={"detectors.http": options},
            quiet=True,
        )
    assert list(result.value.p_fake) == [0.75, 0.75]


@pytest.mark.usefixtures("remote_loopback")
@pytest.mark.parametrize(
    ("variable", "value", "host", "is_direct"),
    [
        ("NO_PROXY", "*", "127.0.0.1", True),
        ("no_proxy", "other.invalid, *", "127.0.0.1", True),
        ("NO_PROXY", "localhost:{port}", "localhost", True),
        ("no_proxy", "127.0.0.1:{port}", "127.0.0.1", True),
        ("NO_PROXY", "other.invalid, .LOCALHOST", "localhost", True),
        ("no_proxy", "::1/128,127.0.0.0/8", "127.0.0.1", True),
        ("NO_PROXY", "localhost:1", "localhost", False),
        ("NO_PROXY", "host,127.1.0.0/16", "localhost", False),
        ("NO_PROXY", "127.1.0.0/16", "127.0.0.1", False),
    ],
)
def test_no_proxy_selects_direct_connection(variable, value, host, is_direct, monkeypatch):
    with SimulatedProvider() as proxy, SimulatedProvider() as server:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv(variable, value.format(port=server.port))
        send_request(server, host)
    assert (len(server.requests), len(proxy.requests)) == (is_direct, not is_direct)


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
def test_proxy_is_used_except_for_loopback(variable, monkeypatch):
    with SimulatedProvider() as proxy, SimulatedProvider() as server:
        monkeypatch.setenv(variable, f"127.0.0.1:{proxy.port}")
        send_request(server)
        monkeypatch.setattr(endpoint, "is_local_host", lambda _: False)
        send_request(server, seed=1)
    assert proxy.last_request_head.startswith(f"POST {server.url}/chat/completions")
    assert len(server.requests) == len(proxy.requests) == 1


@pytest.mark.usefixtures("remote_loopback")
def test_invalid_proxy_url_is_reported_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://user:hunter2@127.0.0.1:port")
    with (
        SimulatedProvider() as server,
        pytest.raises(salf_async.InputError, match="HTTP_PROXY") as raised,
    ):
        send_request(server)
    assert "hunter2" not in str(raised.value) and not server.requests


@pytest.mark.usefixtures("remote_loopback")
@pytest.mark.parametrize("create_context", [create_ca_signed_context, create_self_signed_context])
def test_https_goes_through_authenticated_proxy(create_context, monkeypatch):
    with (
        SimulatedProvider(ssl=create_context("ca.pem")) as server,
        serve_tunnel(server) as (address, heads),
    ):
        monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
        monkeypatch.setenv("https_proxy", f"http://user:pass@{address}")
        send_request(server, "localhost")
    assert heads and all("Basic dXNlcjpwYXNz" in head for head in heads)


@pytest.mark.parametrize("variable", CA_VARIABLES)
def test_ca_directory_is_trusted(variable, monkeypatch):
    with SimulatedProvider(ssl=create_ca_signed_context("certificates/0123abcd.0")) as server:
        monkeypatch.setenv(variable, "certificates")
        send_request(server, "localhost")
    assert len(server.requests) == 1


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
@pytest.mark.parametrize("create_context", [create_ca_signed_context, create_self_signed_context])
def test_certificate_in_bundle_is_trusted(variable, create_context, monkeypatch):
    context, other_pem = create_context("ca.pem"), trustme.CA().cert_pem.bytes()
    Path("other.pem").write_bytes(other_pem)
    Path("bundle.pem").write_bytes("# Fő\n".encode() + other_pem + Path("ca.pem").read_bytes())
    monkeypatch.setenv("SSL_CERT_FILE", "other.pem")
    monkeypatch.setenv(variable, "bundle.pem")
    with SimulatedProvider(ssl=context) as server:
        send_request(server, "localhost")
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("options", "trusted_path"),
    [
        ({}, ""),
        ({}, "other.pem"),
        ({"host": "other.invalid"}, "server.pem"),
        ({"host": None}, "server.pem"),
        ({"valid_days": -1}, "server.pem"),
    ],
    ids=["no-ca", "other-key", "other-host", "common-name-only", "expired"],
)
def test_invalid_certificate_is_rejected(options, trusted_path, monkeypatch):
    create_self_signed_context("other.pem")
    if trusted_path:
        monkeypatch.setenv("SSL_CERT_FILE", trusted_path)
    with (
        SimulatedProvider(ssl=create_self_signed_context("server.pem", **options)) as server,
        pytest.raises(salf_async.Stopped, match="certificate"),
    ):
        send_request(server, "localhost")
    assert not server.requests


@pytest.mark.parametrize("fault", ["reset", "stall"])
def test_lost_response_over_self_signed_tls_is_retried_and_unsettled(fault, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "server.pem")
    responses = [None, fault]
    with SimulatedProvider(
        lambda _: responses.pop(), ssl=create_self_signed_context("server.pem")
    ) as server:
        url = server.url.replace("127.0.0.1", "localhost")
        result = run_llm_detector(
            server, create_numbered_items(1), {"model.base_url": url, "model.timeout": 1}
        )
    assert (result.value.abstained, result.report["cost"]["unsettled_calls"]) == ({}, 1)


@pytest.mark.parametrize("path", ["absent.pem", "empty.pem", "."])
def test_unusable_ca_path_names_its_variable(path, monkeypatch):
    Path("empty.pem").touch()
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", path)
    with (
        SimulatedProvider(ssl=create_ca_signed_context("ca.pem")) as server,
        pytest.raises(salf_async.InputError, match="REQUESTS_CA_BUNDLE"),
    ):
        send_request(server, "localhost")
