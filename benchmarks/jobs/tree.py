import time

from crawler import Request, Spider


class Tree(Spider):
    """Crawls `synthetic.py`. `seeds` lists pages from `first`; `busy` burns CPU on each."""

    name = "tree"
    settings = {"delay": 0}
    hosts = 1
    latency = seeds = first = busy = slow_pages = 0

    def start(self):
        if self.slow_pages:
            for number in range(int(self.slow_pages)):
                yield Request(f"http://127.9.0.1:{self.port}/0/2000/{number}")
        for host in range(int(self.hosts)):
            site = f"http://127.1.{host // 250}.{host % 250 + 1}:{self.port}"
            for number in range(int(self.first), int(self.first) + (int(self.seeds) or 1)):
                yield Request(f"{site}/{self.pages}/{self.latency}/{number}")

    def parse(self, response):
        until = time.thread_time() + float(self.busy)
        while time.thread_time() < until:
            sum(range(1000))
        yield {"url": response.url, "title": response.get("title")}
        yield from response.follow_all()
