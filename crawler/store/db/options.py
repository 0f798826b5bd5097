"""The options in a database's URL. Each one takes effect or is refused."""

import re
import ssl
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from crawler.errors import UsageError

# PyMySQL takes more, but reads "false" as true, and so can turn off the TLS that was asked for.
_MYSQL_TEXTS = ("unix_socket", "init_command", "charset")
_MYSQL_SECONDS = ("connect_timeout", "read_timeout", "write_timeout")
_MYSQL_TLS = ("ssl_mode", "ssl_ca", "ssl_cert", "ssl_key")
_MODES = ("DISABLED", "PREFERRED", "REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY")


def check_postgresql(url: sa.URL) -> None:
    from psycopg import pq

    known = [option.keyword.decode() for option in pq.Conninfo.get_defaults()]
    _refuse_unknown(url.query, known, "use libpq's, such as sslmode=require")


def for_mysql(url: sa.URL) -> dict[str, Any]:
    """PyMySQL's arguments. As in MySQL's own client, `-` and `_` are alike in a name."""
    given = {name.replace("-", "_"): values[-1] for name, values in url.normalized_query.items()}
    known = (*_MYSQL_TLS, *_MYSQL_TEXTS, *_MYSQL_SECONDS)
    _refuse_unknown(given, known, f"use {', '.join(known)}")
    arguments: dict[str, Any] = {name: given[name] for name in _MYSQL_TEXTS if name in given}
    for name in given.keys() & _MYSQL_SECONDS:
        if not re.fullmatch("[1-9][0-9]{0,5}", given[name]):
            raise UsageError(f"the database's {name} must be whole seconds, from 1 to 999999")
        arguments[name] = int(given[name])
    return arguments | _tls(*map(given.get, _MYSQL_TLS))


def _refuse_unknown(given: Collection[str], known: Collection[str], advice: str) -> None:
    for name in given:
        if name not in known:
            raise UsageError(f"unknown option {name!r} in the database's URL: {advice}")


def _tls(mode: str | None, ca: str | None, cert: str | None, key: str | None) -> dict[str, Any]:
    if mode is None:
        mode = "VERIFY_IDENTITY" if ca else "REQUIRED" if cert else "PREFERRED"
    if (mode := mode.upper()) not in _MODES:
        raise UsageError(f"the database's ssl-mode must be one of {', '.join(_MODES)}")
    if key and not cert:
        raise UsageError("the database's ssl-key needs an ssl-cert")
    if mode in ("DISABLED", "PREFERRED"):
        if ca or cert:
            raise UsageError(f"ssl-mode={mode} would ignore the database's certificates")
        return {"ssl_disabled": mode == "DISABLED"}
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key)
    except OSError as error:
        files = ", ".join(filter(None, (ca, cert, key)))
        raise UsageError(f"cannot load the database's TLS files ({files}): {error}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which MySQL's own certificates fail
    context.check_hostname = mode == "VERIFY_IDENTITY"
    if mode == "REQUIRED" and not ca:
        context.verify_mode = ssl.CERT_NONE
    return {"ssl": context}
