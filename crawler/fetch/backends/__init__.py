"""What puts one request on the wire and brings back its response. httpx is imported on need."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from crawler.errors import UsageError
from crawler.fetch.backends.base import Backend, NetworkError
from crawler.fetch.backends.curl import CurlBackend
from crawler.options.settings import Settings

if TYPE_CHECKING:
    import httpx


def open_backend(
    settings: Settings, transport: "httpx.AsyncBaseTransport | None", clock: Callable[[], float]
) -> Backend:
    if transport is None:
        return CurlBackend(settings, clock)
    import httpx

    from crawler.fetch.backends.transport import TransportBackend

    if not isinstance(transport, httpx.AsyncBaseTransport):
        kind = type(transport).__name__
        raise UsageError(f"a transport must be an httpx.AsyncBaseTransport, not a {kind}")
    return TransportBackend(transport, settings, clock)


def network_error_in(error: Exception) -> NetworkError | None:
    """What an error that the spider let through means, if it is one of httpx's."""
    import httpx

    from crawler.fetch.backends.transport import from_httpx

    if not isinstance(error, httpx.TransportError):
        return None
    return error.__context__ if isinstance(error.__context__, NetworkError) else from_httpx(error)
