"""Chromium, with the crawl's own client as its only network."""
