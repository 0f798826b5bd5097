"""The network: HTTP, cookies, robots.txt, downloads and the browser."""
