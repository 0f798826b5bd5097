"""What a download is called, and that it holds what its name says."""

import gzip
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import brotli
from website import reply

SAVE = "def start(self): return map(Download, self.start_urls)"
AS_IN_CHROMIUM = [
    'filename="%E4%B8%AD.pdf"',
    'filename="100%.pdf"',
    "filename=a%2520b+c d.pdf",
    'filename="\xe4\xb8\xad%20a b%20c.pdf"',
    'filename="=?UTF-8?B?5LitLnBkZg==?="',
    "filename==?iso-8859-1?Q?caf=E9_x.pdf?=",
    'filename="a =?gbk?B?1tA=?= =?utf-8?Q?b.pdf?="',
    'filename="=?unknown?Q?b.pdf?="',
    'filename="=?utf-8?B?5?="',
    "filename*=UTF-8''a.pdf; filename*0=b; filename*1=.pdf",
    "filename*0*=UTF-8''b; filename*1=.pdf; filename=c.pdf",
    "filename*=iso-8859-1'fr'caf%E9%80.pdf",
    "filename*=UTF-8''%E9.pdf; filename=c.pdf",
    "filename*=idna''a.pdf; filename*=b.pdf",
    'x="; filename=no.pdf"; FILENAME = "a;\\b.pdf"; filename=c.pdf',
    'filename="a.pdf',
    'filename=""',
]


def offer(parameters, body="x", **headers):
    disposition = f"attachment; {parameters}"
    return reply(body, content_type="application/pdf", content_disposition=disposition, **headers)


def save(project, site):
    project.spider(*map(site.url, site.pages), body=SAVE)
    project.run()
    paths = {item["url"]: Path(item["path"]) for item in project.items()}
    return [paths[site.url(page)] for page in site.pages]


def untagged(path):
    return path.stem.rpartition("-")[0] + path.suffix


def names_in_chromium(urls):
    from playwright.sync_api import sync_playwright

    names = []
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for url in urls:
            with tab.expect_download() as download:
                tab.evaluate("url => { location = url }", url)
            names.append(download.value.suggested_filename)
    return names


def test_names_are_as_in_chromium(project, site, chromium):
    site.pages = {f"/{n}.pdf": offer(one) for n, one in enumerate(AS_IN_CHROMIUM)}
    with ThreadPoolExecutor() as thread:
        expected = thread.submit(names_in_chromium, map(site.url, site.pages)).result()
    assert [*map(untagged, save(project, site))] == expected


def test_a_name_that_is_not_utf8_is_latin_1(project, site):
    site.pages = {
        "/raw": offer('filename="caf\xe9.pdf"'),
        "/escaped": offer("filename=caf%E9.pdf"),
        "/caf%E9.pdf": "x",
    }
    assert {*map(untagged, save(project, site))} == {"café.pdf"}


def test_an_encoded_file_holds_what_its_name_says(project, site):
    packed = gzip.compress(b"rows")
    site.pages = {
        "/named": offer("filename=dump.tar.gz", packed, content_encoding="gzip"),
        "/DUMP.TGZ": reply(packed, content_encoding="x-gzip"),
        "/twice.gz": reply(gzip.compress(packed), content_encoding="gzip"),
        "/otherwise.gz": reply(brotli.compress(packed), content_encoding="br"),
        "/rows.gz": offer("filename=rows.csv", packed, content_encoding="gzip"),
    }
    assert [path.read_bytes() for path in save(project, site)] == [packed] * 4 + [b"rows"]


def test_files_that_were_saved_under_garbled_names_keep_them(project, second_release, site):
    site.pages = {
        "/escaped": offer('filename="%E4%B8%AD"'),
        "/raw": offer('filename="caf\xe9.pdf"'),
        "/parts": offer("filename*0=b; filename*1=.pdf"),
        "/caf%E9": offer(""),
    }
    second_release.spider(*map(site.url, site.pages), body=SAVE)
    second_release.crawl()
    before = {*Path("downloads").glob("*-*")}
    project.crawl("job", "--refresh")
    assert {Path(item["path"]) for item in project.items()} == before
    assert {*Path("downloads").glob("*-*")} == before
