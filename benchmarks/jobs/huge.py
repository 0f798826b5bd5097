from crawler import Request, Spider


class Huge(Spider):
    name = "huge"
    settings = {"per_host": 32, "delay": 0, "read_timeout": 120}

    def start(self):
        urls = [f"http://127.0.0.1:{self.port}/{self.kind}/{n}" for n in range(int(self.pages))]
        if self.kind == "sitemap":
            self.sitemap_urls = urls
        else:
            yield from map(Request, urls)

    def parse(self, response):
        yield {"url": response.url, "title": response.get("title")}
        yield from response.follow_all()
