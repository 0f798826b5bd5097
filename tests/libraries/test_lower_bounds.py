"""What older releases of our libraries got wrong. .ci/run also runs this on the lowest allowed."""

import ssl
import tomllib
from importlib.util import find_spec
from pathlib import Path

import certifi
import pytest
import xlsxwriter
from conftest import Follow, crawl, need
from project import ROOT
from webhook import Webhook
from website import reply

from crawler.errors import Fail
from crawler.extract.pdf import text_of
from crawler.notify.messages import Message
from crawler.notify.services import Services
from crawler.options.settings import Settings
from crawler.spider.inputs import Input, read_input

pytestmark = pytest.mark.core


def test_whatever_a_user_installs_has_a_lower_bound():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = declared["dependencies"]
    for extra, libraries in declared["optional-dependencies"].items():
        if extra not in ("all", "dev", "bench"):
            wanted += libraries
    assert [library for library in wanted if ">=" not in library.partition(";")[0]] == []


def test_lxml_answers_xpath(site):
    class Paths(Follow):
        def parse(self, response):
            yield {"url": response.xpath("//a/@href").get()}

    site.pages["/"] = '<p>café <a href="/next">next</a>'
    assert crawl(site.url(), spider=Paths)[1] == ["/next"]


def test_openpyxl_keeps_hyperlinks():
    with xlsxwriter.Workbook("in.xlsx") as book:
        book.add_worksheet().write_url("A1", "https://a.test/hidden")
        sheet = book.add_worksheet()
        sheet.write("A1", "url")
        sheet.write_url("A2", "https://a.test/shop", string="Shop")
        sheet.activate()
        book.worksheets()[0].hide()
    [request] = read_input(Input(Path("in.xlsx"), as_tasks=False))
    assert request.url == "https://a.test/shop"


def test_certifi_has_the_roots_of_todays_sites():
    roots = ssl.create_default_context(cafile=certifi.where()).get_ca_certs()
    names = {value for root in roots for part in root["subject"] for _, value in part}
    assert {"ISRG Root X1", "ISRG Root X2", "GTS Root R1"} <= names


def test_pypdfium2_says_why_it_cannot_read():
    need(find_spec("pypdfium2"), "the pdf extra")
    with pytest.raises(Fail, match="damaged or cut short"):
        text_of(b"%PDF-1.4 cut")


def test_apprise_posts_to_a_webhook_and_says_why_it_cannot(site, caplog):
    hook, message = Webhook(site), Message("job: run 2 is held", "1 → 2", "failure")
    assert Services(Settings(notify=hook.url)).send(message) == [0]
    [sent] = hook.take()
    assert (sent["title"], sent["message"], sent["type"]) == message
    hook.answer = reply("", 403)
    assert Services(Settings(notify=hook.url)).send(message) == []
    assert "it answered 403" in caplog.text
