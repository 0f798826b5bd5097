"""Which addresses `NO_PROXY` keeps from the proxy."""

import pytest
from conftest import crawl

from crawler.fetch.proxies import Proxies
from crawler.options.settings import Settings


def test_an_address_in_a_listed_range_is_fetched_directly(site, new_site, monkeypatch):
    proxy = new_site()
    site.pages["/"] = proxy.default = ""
    monkeypatch.setenv("HTTP_PROXY", proxy.url(""))
    monkeypatch.setenv("NO_PROXY", "shop.test, 127.0.0.0/8")
    crawl(site.url())
    assert (site.hits, proxy.log) == ({"/": 1}, [])


@pytest.mark.parametrize(
    ("listed", "direct", "proxied"),
    [
        ("10.1.2.3/16", "10.1.9.9:81", "10.2.0.1"),
        ("::1", "[::1]:81", "[::2]"),
        ("[0:0:0:0:0:0:0:1]", "[::1]", "0.0.0.1"),
        ("[::1]:81", "[::1]:81", "[::1:81]"),
        ("10.0.0.0/99,,fd00::/8", "[fd12::1]", "10.0.0.0"),
        ("127.0.0.0/8,.shop.test", "www.shop.test", "localhost"),
    ],
)
def test_the_forms_of_an_entry(monkeypatch, listed, direct, proxied):
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", listed)
    proxies = Proxies(Settings(), lambda: 0, lambda note: None)
    assert not proxies.for_request(f"http://{direct}/", None)
    assert proxies.for_request(f"http://{proxied}/", None)
