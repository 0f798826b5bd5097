"""`submit`, against fixed values and against what Chromium sends."""

import random
from urllib.parse import urlsplit

import pytest
from website import reply

from crawler.records.page import Page
from crawler.spider.request import Request
from crawler.spider.response import Response

ROWS = {
    "<table><tr><td><form id=f><input name=q></td><td><input name=csrf value=1>": "q=&csrf=1",
    "<div><form id=f></div><input name=a><!--</form>--><input name=b></form><input name=c>": (
        "a=&b="
    ),
    "<form id=f><input type=radio name=r checked><input type=radio name=r value=2 checked>": "r=2",
    "<form id=f><select name=s size=3><option>a</select><input name=q>": "q=",
    "<form id=f><input type=hidden name=_charset_>": "_charset_=UTF-8",
}
VALUES = {
    "text password url email hidden checkbox radio odd file": [" a&#13;\nb~* é ", ""],
    "number": ["1e1"],
    "number range": ["07.50", "+1", "1.", "-.5", " 1", "1e999", "250", "x"],
    "color": ["#AbCdEf", "#abc", "#11223344", "none"],
    "date": ["2024-02-29", "2023-02-29", "0000-01-01", "12024-01-01", "2024-1-1"],
    "month week": ["2024-12", "2024-13", "2020-W53", "2021-W53"],
    "time": ["23:59", "24:00", "10:00:00.500", "1:00"],
    "datetime-local": ["2024-01-01 10:00:00", "2024-01-01T10:00:10.500", "2024-01-01"],
}
TEXT = "<input name='中\"é' value='中é€я😀'><input type=hidden name=_Charset_ value=x>"
BODIES = [
    *(
        "".join(f'<input type={kind} name={kind} value="{v}" checked dirname=d>' for v in values)
        for kinds, values in VALUES.items()
        for kind in kinds.split()
    ),
    "<input type=email multiple name=a value=' a@b , c@d '>",
    "<input type=range name=a min=1 max=10 step=4 value=8><input type=range name=b min=5 max=1>"
    "<input type=range name=c max=1 step=.1 min=0 value=.25><input type=range name=d max=5>",
    "<textarea name=a dirname=d>\n\na\rb&#13;c\r\n</form></textarea><input name=b>",
    "<p dir=RTL><input name=a dirname=d><input name=b dirname=e dir=auto value=a></p>"
    "<input name=c dirname=f dir=auto value='1 א'>"
    "<p dir=auto><bdi>a</bdi>א<input name=g dirname=h>",
    "<select name=a><optgroup disabled><option>1</optgroup><option> 2&nbsp; <script>3</script>"
    "</select><select name=b><option>1<option selected disabled>2</select>"
    "<select name=c multiple size=1><option>1</select><select name=d size=0><option>1</select>"
    "<select name=e size=2><option selected>1<option selected>2</select>"
    "<select name=f multiple><option selected>1<div><option selected>2</div></select>",
    "<fieldset disabled><input name=a><legend><input name=b></legend><legend><input name=c>"
    "</legend><fieldset><legend><input name=d></legend></fieldset></fieldset>",
    "<datalist><input name=a></datalist><template><input name=b></form></template><input name=c>",
    "<input type=radio name=r checked><input type=radio name=r checked disabled>",
    "<input type=image name=i value=v id=go><input type=submit name=s>",
    "<input type=image id=go>",
    "<input type=submit name=s dirname=d id=go>",
    "<button type=odd name=b value=1 id=go formaction='/other?x=1' formmethod=POST></button>",
    "<button type=button name=a></button><button commandfor=x name=c></button>"
    "<button name=b id=go formaction='/other?x=1#y'></button>",
]
CHARSETS = "gbk gb18030 sjis euc-jp euc-kr big5 latin1 latin2 koi8-r ibm866 tis-620 mac utf-16 x"
PAGES = [
    *ROWS,
    *(f"<form id=f>{body}" for body in BODIES),
    "<form id=f accept-charset=sjis><input name=a value=&yen;&oline;>",
    "<form id=f accept-charset=euc-jp><input name=a value=&#xff5e;>",
    *(f"<form id=f accept-charset='x {charset}'>{TEXT}" for charset in CHARSETS.split()),
    *(
        f"<form id=f method=post enctype={kind}>{TEXT}<input type=file name=u>"
        "<textarea name='a\nb'>1\n2</textarea>"
        for kind in ("multipart/form-data", "text/plain", "odd")
    ),
    "<p id=x><input form=x name=a><form id=x class=f><input name=b><input form name=c>",
    "<div><form id=f></div><script>'</form>'</script><input name=a value='</form>'><input name=b>",
]
PIECES = """<form> <form> </form> </form> <div> </div> <table> <table><tr><td> <tr> <td> </td>
    </tr> </table> <p> <span> </span> <fieldset~disabled> </fieldset> <legend> <template>
    </template> <!--</form>--> <input~name=#> <input~name=#> <input~name=#> <input~name=#~form=f>
    <input~type=hidden~name=#> <input~type=radio~name=r~value=#~checked>
    <textarea~name=#></textarea> <select~name=#><option>1</select>"""
SUBMIT = """async path => {
    const frame = document.querySelector("iframe")
    const loaded = () => new Promise((done, fail) => {
        frame.onload = () => setTimeout(done)
        setTimeout(fail, 20000, `nothing loaded for ${path}`)
    })
    frame.src = path
    await loaded()
    const page = frame.contentDocument
    const form = page.querySelector("form#f, .f")
    form.noValidate = true
    form.requestSubmit(page.getElementById("go"))
    await loaded()
}"""


def misnested(seed):
    rng = random.Random(seed)
    pieces = rng.choices(PIECES.split(), k=24)
    pieces.insert(rng.randrange(8), "</form><form id=f>")
    return "".join(piece.replace("#", str(n)).replace("~", " ") for n, piece in enumerate(pieces))


def response_to(html, url="https://example.com/"):
    headers = [("content-type", "text/html; charset=utf-8")]
    return Response(Page(url, 200, headers, html.encode()), Request(url))


def comparable(method, url, kind, body):
    kind, _, boundary = (kind or "").partition("; boundary=")
    body = body.replace(boundary.encode(), b"") if boundary else body
    return method, urlsplit(url).path, urlsplit(url).query, kind, body


@pytest.mark.parametrize(("html", "query"), ROWS.items())
def test_submit_sends_a_browsers_fields(html, query):
    assert response_to(html).submit().url == f"https://example.com/?{query}"


def test_a_dialogs_form_is_refused():
    with pytest.raises(ValueError, match="sends no request"):
        response_to("<form method=dialog>").submit()


def test_submit_sends_what_chromium_sends(site, chromium):
    from playwright.sync_api import sync_playwright

    generated = [html for html in map(misnested, range(40)) if response_to(html).css("#f")]
    ours, theirs = {}, {}
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=chromium).new_page()
        site.default = "sent"
        site.pages["/"] = "<iframe></iframe>"
        tab.goto(site.url())
        for n, html in enumerate(PAGES + generated):
            site.pages[f"/{n}"] = reply(html, content_type="text/html; charset=utf-8")
            tab.evaluate(SUBMIT, f"/{n}")
            hit = next(hit for hit in reversed(site.log) if hit.path != "/favicon.ico")
            theirs[html] = comparable(hit.method, hit.path, hit.headers["content-type"], hit.body)
            request = response_to(html, site.url(f"/{n}")).submit("form#f, .f")
            kind = dict(request.headers).get("Content-Type")
            ours[html] = comparable(request.method, request.url, kind, request.body or b"")
    wrong = [f"{h!r}\n{ours[h]}\n{theirs[h]}" for h in ours if ours[h] != theirs[h]]
    assert not wrong, "\n\n".join(wrong)


def test_none_is_left_out_of_a_form_and_of_headers(project, site):
    site.pages["/"] = "ok"
    body = """
    def start(self):
        data = {"cursor": None, "tag": ["a", None], "page": 0, "q": ""}
        yield Request(self.start_urls[0], method="POST", data=data, headers={"X-Token": None})

    def parse(self, response):
        pass
    """
    project.spider(site.url(), body=body)
    project.crawl()
    hit = site.last("/")
    assert (hit.body, hit.headers["x-token"]) == (b"tag=a&page=0&q=", None)
