from crawler import Spider


class Manual(Spider):
    name = "manual"
    settings = {"concurrency": 32, "per_host": 32, "delay": 0}

    def start(self):
        return self.urls.split()

    def parse(self, response):
        yield {"url": response.url, "title": response.css_first("title").text()}
        yield from response.follow_all()
