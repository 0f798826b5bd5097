"""A bad line: a TCP relay between two ports on loopback."""

import contextlib
import math
import random
import select
import socket
import struct
import threading
import time
from collections import Counter

FAULTS = ("silence", "reset", "cut")
HANDSHAKE = 700  # a server sends more bytes than this to begin TLS


def at_random(seed, mean_bytes):
    """Fates for a `Relay`. Every connection breaks in the end, and some in their handshake."""
    chance = random.Random(seed)
    while True:
        fault = chance.choice(FAULTS)
        if chance.random() < 0.15:
            yield fault, chance.choice([0, chance.randrange(HANDSHAKE)])
        else:
            yield fault, HANDSHAKE + int(chance.expovariate(1 / mean_bytes))


class Relay:
    """`fates` gives each new connection a fault, and how many of the server's bytes pass first."""

    def __init__(self, target, bytes_a_second=math.inf):
        self.fates = iter(())
        self.faults, self.in_handshake = Counter(), 0
        self._target, self._speed = target, bytes_a_second
        self._lock = threading.Lock()
        self._free_at = self._silenced_at = 0.0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # which ends `accept`
        self._listener.close()

    def url(self, path):
        return f"https://127.0.0.1:{self.port}{path}"

    def silence(self):
        """The open connections carry nothing more, as after a change of VPN. New ones work."""
        self._silenced_at = time.monotonic()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                fate = next(self.fates, (None, math.inf))
                threading.Thread(target=self._serve, args=(client, *fate), daemon=True).start()

    def _serve(self, client, fault, allowed):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self._target)) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if fault := self._carry(client, server, fault, allowed):
                with self._lock:
                    self.faults[fault] += 1
                    self.in_handshake += allowed < HANDSHAKE
                _break(client, fault)

    def _carry(self, client, server, fault, allowed):
        """Returns the fault that is due, or None if one end hung up."""
        opened_at = time.monotonic()
        while allowed:
            source = select.select([client, server], [], [])[0][0]
            if opened_at < self._silenced_at:
                return "silence"
            if not (data := source.recv(min(4096, allowed))):
                return None
            if source is client:
                server.sendall(data)
            else:
                self._wait_for_line(len(data))
                client.sendall(data)
                allowed -= len(data)
        return fault

    def _wait_for_line(self, size):
        with self._lock:
            now = time.monotonic()
            self._free_at = due = max(self._free_at, now) + size / self._speed
        time.sleep(due - now)


def _break(client, fault):
    if fault == "reset":
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return
    if fault == "cut":
        client.shutdown(socket.SHUT_WR)
    while client.recv(4096):  # closing on unread bytes would send a reset
        pass
