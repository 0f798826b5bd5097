"""Compiled SQL that many SQLite files share. Compiling it is much of a brief look at a job."""

from typing import Any

import sqlalchemy as sa


class SharedStatements:
    def __init__(self) -> None:
        self._dialect: sa.Dialect | None = None
        self._compiled: dict[Any, Any] = {}

    def lend(self, engine: sa.Engine) -> None:
        """To an engine that has connected. SQLAlchemy files a statement under its dialect."""
        if engine.name == "sqlite":
            engine.dialect = self._dialect = self._dialect or engine.dialect
            engine.update_execution_options(compiled_cache=self._compiled)
