"""Reading a page: its links and its forms."""
