"""Cookies, and the sessions that own them."""
