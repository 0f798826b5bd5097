"""What a worker has learnt from sites, on its way to and from the store."""

from collections.abc import Awaitable, Callable

from crawler.records.rounds import Note, session_of


class Notes:
    def __init__(self, stored: Callable[[str], Awaitable[list[Note]]]) -> None:
        self._stored = stored
        self._unsaved: list[Note] = []

    async def load(self, scope: str) -> list[Note]:
        """Oldest first."""
        unsaved = [note for note in self._unsaved if note.scope == scope]
        return await self._stored(scope) + unsaved

    def save(self, note: Note) -> None:
        self._unsaved.append(note)

    def take(self) -> list[Note]:
        taken = self._unsaved
        self._unsaved = []
        return taken

    def take_cookies(self, session: str) -> list[Note]:
        taken: list[Note] = []
        for note in self.take():
            (taken if session_of(note.scope) == session else self._unsaved).append(note)
        return taken
