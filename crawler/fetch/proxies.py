"""Which proxy, if any, a request goes through."""

from itertools import cycle
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from crawler import urls
from crawler.errors import UsageError
from crawler.text import redact

_SCHEMES = ("http://", "https://", "socks5://", "socks5h://")


class Proxies:
    """The setting's proxies in rotation, or else the usual environment variables."""

    def __init__(self, configured: list[str]) -> None:
        self._rotation = cycle([*map(_checked, configured)]) if configured else None
        self._environment = getproxies_environment()
        self._by_scheme = {
            scheme: _checked(proxy)
            for scheme in ("http", "https")
            if not configured
            and (proxy := self._environment.get(scheme) or self._environment.get("all"))
        }

    def pick(self, url: str) -> str | None:
        if self._rotation:
            return next(self._rotation)
        proxy = self._by_scheme.get(urls.scheme(url))
        if proxy and not proxy_bypass_environment(urls.host(url), self._environment):
            return proxy
        return None


def _checked(proxy: str) -> str:
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        if (url := urls.resolve(proxy)).startswith(_SCHEMES) and urls.host(f"{url}/"):
            return _with_port(url)
    except ValueError:
        pass
    raise UsageError(f"the proxy {redact(proxy)} is not an http, https, socks5 or socks5h URL")


def _with_port(url: str) -> str:
    """libcurl takes an HTTP proxy with no port to be on 1080, and `resolve` drops a written 80."""
    if url.startswith("http:") and not urls.host(url).rpartition("]")[2].count(":"):
        return f"http://{url.split('/')[2]}:80/"
    return url
