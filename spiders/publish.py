"""A staged batch job that runs offline: `crawl publish`. It writes pages to ./published/."""

import html
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from crawler import Batch, Retry, Task


class Publish(Batch):
    name = "publish"
    stages = ("convert", "upload", "announce")
    folder = "published"

    def start(self) -> Iterator[Task]:
        for number in range(1, 51):
            yield Task(f"post-{number}", {"title": f"Post {number}", "text": "Fish & chips."})

    def convert(self, task: Task) -> dict[str, str]:
        title, text = (html.escape(task.payload[field]) for field in ("title", "text"))
        return {"html": f"<h1>{title}</h1><p>{text}</p>"}

    def upload(self, task: Task) -> dict[str, str]:
        if task.attempt == 1 and task.key.endswith("7"):
            raise Retry("the pretend server is busy", after=0.5)
        # The name comes from the key, so doing this twice leaves what doing it once does.
        path = Path(self.folder, os.path.basename(f"{task.key}.html"))
        path.parent.mkdir(exist_ok=True)
        path.write_text(task.payload["html"], encoding="utf-8")
        return {"path": str(path)}

    async def announce(self, task: Task) -> dict[str, Any]:
        return {"post": task.key, **task.payload}
