"""A site of any size on every loopback address: `python synthetic.py PORT` (Linux).

`/PAGES/MILLISECONDS/N` is page N of a tree of PAGES pages, answered after that many milliseconds.
It links to its ten children and to the first ten pages. `/missing/N` gives 404.

After a request for `/day/D`, pages have ETags, and every hundredth has D in its title. On the
day `broken`, page 0 gives 500.
"""

import asyncio
import json
import resource
import socket
import sys
import time

import uvloop

FILLER = "<p>Some words to give the page the weight of a short article.</p>" * 30
SLOW = 1000
arrivals: list[float] = []


class Site(asyncio.Protocol):
    day: str | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        path = data.split(b" ", 2)[1].decode()
        if path == "/arrivals":
            self.reply(json.dumps(arrivals))
            arrivals.clear()
        elif path.startswith("/day/"):
            Site.day = path.removeprefix("/day/")
            self.reply("")
        elif path == "/robots.txt" or path.startswith("/missing/"):
            self.reply("", "404 Not Found")
        elif self.day == "broken" and path.endswith("/0"):
            self.reply("", "500 Internal Server Error")
        else:
            pages, wait, number = map(int, path[1:].split("/"))
            linked = (*range(10), *range(10 * number + 1, 10 * number + 11))
            links = "".join(f'<a href="{n}">{n}</a>' for n in linked if n < pages)
            body = f"<title>Page {number}</title>{links}{FILLER}"
            if self.day is not None:
                self.reply_tagged(data, body, self.day if number % 100 == 0 else "0")
                return
            if wait < SLOW:
                arrivals.append(time.time())
            if wait:
                asyncio.get_running_loop().call_later(wait / 1000, self.reply, body)
            else:
                self.reply(body)

    def reply_tagged(self, request: bytes, body: str, day: str) -> None:
        tag = f'"day-{day}"'
        if tag.encode() in request:
            self.reply("", "304 Not Modified")
        else:
            self.reply(body.replace("</title>", f", day {day}</title>"), more=f"ETag: {tag}\r\n")

    def reply(self, body: str, status: str = "200 OK", more: str = "") -> None:
        head = f"HTTP/1.1 {status}\r\nContent-Type: text/html\r\nContent-Length: {len(body)}"
        if not self.transport.is_closing():
            self.transport.write(f"{head}\r\n{more}\r\n{body}".encode())


async def serve(port: int) -> None:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    listener.bind(("", port))
    server = await asyncio.get_running_loop().create_server(Site, sock=listener, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    uvloop.run(serve(int(sys.argv[1])))
