"""The database. Commands use a `Store`, and a worker its `Frontier`; the rest is their SQL."""
