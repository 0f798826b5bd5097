"""The life of a run: how it begins, what it keeps, and whether it is accepted."""
