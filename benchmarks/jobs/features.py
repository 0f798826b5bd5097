"""The spiders of `width`. plain.py has a plain program for each."""

from crawler import Download, Request, Spider


class Pages(Spider):
    settings = {"delay": 0, "per_host": 32}

    def start(self):
        return (f"{self.url}{n}.html" for n in range(int(self.size)))


class Sitemap(Pages):
    name = "sitemap"

    def start(self):
        assert self.size
        yield Request(f"{self.url}sitemap.xml", self.sitemap)

    def sitemap(self, response):
        yield from response.follow_sitemap(self.parse)


class Downloads(Pages):
    name = "downloads"

    def start(self):
        return (Download(f"{self.url}{n}.jpg") for n in range(int(self.size)))


class XPath(Pages):
    name = "xpath"

    def parse(self, response):
        rows = response.select("tbody tr")
        yield {"names": [row.xpath("td[1]/a/text()").get() for row in rows]}


class Rows(Pages):
    name = "rows"

    def parse(self, response):
        yield {"rows": response.table()}


class Text(Pages):
    name = "text"

    def parse(self, response):
        yield {"text": response.get("body")}


class Rendering(Pages):
    name = "rendering"

    def start(self):
        return (Request(url, wait_for="h1:not(:empty)") for url in super().start())

    def parse(self, response):
        assert response.get("h1").startswith("Teapot")
        yield {"name": response.get("h1")}
