"""Whose certificates libcurl believes."""

import logging
import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import certifi

from crawler import urls
from crawler.errors import Halted, UsageError
from crawler.options.settings import Settings, as_list

log = logging.getLogger("crawler")

_REPLACING = ("SSL_CERT_FILE", "SSL_CERT_DIR")  # as for OpenSSL itself
_ADDING = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_HASHED_NAMES = "????????.[0-9]"  # by which OpenSSL finds the certificates in a folder
_CERTIFICATE = re.compile(rb"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----[^-]+-----END [A-Z0-9 ]+-----")


class Trust:
    def __init__(self, settings: Settings) -> None:
        self._ca_file = settings.ca_file
        self._unverified = _exact_hosts(as_list(settings.unverified_hosts))
        self._files = ExitStack()
        try:
            if self._ca_file:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(self._ca_file)
        except OSError as error:
            raise UsageError(f"cannot load ca_file {self._ca_file}: {error}") from None

    def close(self) -> None:
        self._files.close()

    def verifies(self, url: str) -> bool:
        return not self._unverified or urls.hostname(url) not in self._unverified

    @cached_property
    def bundle(self) -> bytes:
        """The path of one file with every authority, since libcurl caches no other form."""
        found = (one for place in self._places() for one in _certificates(Path(place)))
        try:
            file = self._files.enter_context(tempfile.NamedTemporaryFile(suffix=".pem"))  # noqa: SIM115
            file.write(b"\n".join(dict.fromkeys(found)) + b"\n")
            file.flush()
        except OSError as error:
            raise Halted(f"cannot keep the certificates in a temporary file: {error}") from None
        return os.fsencode(file.name)

    def _places(self) -> Iterator[str]:
        if not any(map(os.environ.get, _REPLACING)):
            system = ssl.get_default_verify_paths()
            yield from filter(None, (certifi.where(), system.cafile, system.capath))
        for name in (*_REPLACING, *_ADDING):
            yield from filter(None, os.environ.get(name, "").split(os.pathsep))
        if self._ca_file:
            yield self._ca_file


def _certificates(place: Path) -> Iterator[bytes]:
    try:
        for path in filter(Path.exists, place.glob(_HASHED_NAMES)) if place.is_dir() else [place]:
            yield from _CERTIFICATE.findall(path.read_bytes())
    except OSError as error:
        log.warning("cannot read the certificate authorities in %s: %s", place, error.strerror)


def _exact_hosts(written: list[str]) -> frozenset[str]:
    if any("*" in name for name in written):
        raise UsageError("unverified_hosts takes no wildcard: name each host")
    return urls.hostnames(written, "unverified_hosts")
