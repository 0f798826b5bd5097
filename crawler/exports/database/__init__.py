"""Exporting to a table in a user's database."""
