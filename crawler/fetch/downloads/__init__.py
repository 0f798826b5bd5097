"""Responses that are saved as files."""
