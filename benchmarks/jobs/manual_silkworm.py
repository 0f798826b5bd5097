import os
import sys

os.environ["SILKWORM_LOG_LEVEL"] = "ERROR"

from silkworm import Spider, run_spider_uvloop
from silkworm.pipelines import JsonLinesPipeline


class Manual(Spider):
    name = "manual"
    start_urls = tuple(sys.argv[1:])

    async def parse(self, response):
        await self.emit({"url": response.url, "title": (await response.select_first("title")).text})
        hrefs = {link.attr("href").partition("#")[0] for link in await response.select("a[href]")}
        await response.follow_all([href for href in hrefs if href and ":" not in href])


run_spider_uvloop(
    Manual,
    concurrency=32,
    job_dir="state",
    keep_alive=True,
    max_pending_requests=100_000,
    item_pipelines=[JsonLinesPipeline("items.jsonl")],
)
