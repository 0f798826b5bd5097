"""A page as Markdown, and as chunks of that."""
