"""What to say to a habit from Scrapy. Left alone, most of these would be ignored in silence."""

ATTRIBUTES = {
    "custom_settings": "`settings`",
    "start_requests": "`start`",
    "handle_httpstatus_list": "`accept_statuses`",
}
OPTIONS = {
    "cb_kwargs": "meta",
    "dont_filter": "a key of its own",
    "cookies": "a Cookie header, or login()",
    "body": "data",
    "formdata": "data, or the fields of submit",
    "xpath": "follow(href) for each of xpath(...).getall()",
}
SETTINGS = {
    "download_delay": "delay",
    "concurrent_requests": "concurrency",
    "concurrent_requests_per_domain": "per_host",
    "retry_times": "max_attempts",
    "download_timeout": "request_timeout",
    "download_maxsize": "max_body",
    "depth_limit": "max_depth",
    "robotstxt_obey": "robots",
    "default_request_headers": "headers",
}
COMMANDS = {
    "crawl": "crawl JOB",
    "runspider": "crawl FILE.py",
    "startproject": "crawl new NAME URL",
    "genspider": "crawl new NAME URL",
}
