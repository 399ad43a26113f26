"""The proxy and the certificate authorities that the environment configures."""

import ipaddress
import os
import ssl
import urllib.request
from contextlib import suppress
from pathlib import Path

import httpx

from salf_async.errors import InputError

_HASHED_NAMES = "[0-9a-f]" * 8 + ".[0-9]*"  # the only files of a CA directory that OpenSSL trusts


def get_proxy_url(url: httpx.URL) -> str | None:
    """Return the URL of the proxy for `url`, or None for a direct connection."""
    proxies = urllib.request.getproxies()
    proxy_url = proxies.get(url.scheme) or proxies.get("all")
    if not proxy_url or _is_proxy_bypassed(url, proxies.get("no", "")):
        return None
    return proxy_url if "://" in proxy_url else f"http://{proxy_url}"


def _is_proxy_bypassed(url: httpx.URL, no_proxy: str) -> bool:
    # urllib matches host names and ports, but neither CIDR ranges nor a `*` inside a list.
    for entry in map(str.strip, no_proxy.split(",")):
        with suppress(ValueError):
            if entry == "*" or ipaddress.ip_address(url.host) in ipaddress.ip_network(entry, False):
                return True
    default_port = "" if url.port else ":443" if url.scheme == "https" else ":80"
    return bool(urllib.request.proxy_bypass(url.netloc.decode() + default_port))


def find_ca_files() -> list[Path]:
    """Return the PEM files that the CA variables of OpenSSL, requests and curl name.

    Raises:
        InputError: A variable other than `SSL_CERT_DIR` names a path with no certificate.
    """
    files = []
    bundle_variable = "REQUESTS_CA_BUNDLE" if os.getenv("REQUESTS_CA_BUNDLE") else "CURL_CA_BUNDLE"
    for variable in ("SSL_CERT_FILE", bundle_variable):
        if value := os.getenv(variable):
            files += _list_ca_files(variable, Path(value))
    for directory in filter(None, os.getenv("SSL_CERT_DIR", "").split(os.pathsep)):
        files += filter(Path.is_file, Path(directory).glob(_HASHED_NAMES))
    return list(dict.fromkeys(files))


def _list_ca_files(variable: str, path: Path) -> list[Path]:
    try:
        files = list(filter(Path.is_file, path.glob(_HASHED_NAMES))) if path.is_dir() else [path]
        if any(b"CERTIFICATE-----" in file.read_bytes() for file in files):
            return files
        problem = "contains no certificate"
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    raise InputError(
        f"{variable}={path} {problem}. Set it to a PEM file, or to a directory that "
        "`openssl rehash` has indexed."
    )


def create_ssl_context(ca_files: list[Path]) -> ssl.SSLContext:
    """Return an OpenSSL client context that verifies host names and trusts only `ca_files`.

    Raises:
        OSError: A file cannot be read or parsed.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.hostname_checks_common_name = False  # require subjectAltName, as rustls does
    for file in ca_files:
        context.load_verify_locations(file)
    return context
