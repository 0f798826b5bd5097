"""This process's signals and threads."""
