"""What a run can be waiting for, in the words that progress shows."""

from crawler.records.work import stage_of

LOGIN = "a login"


def reason(queue: str, *, paused: bool, delay: float, crawl_delay: float, slowdown: float) -> str:
    """Why a queue that has work may not start it yet."""
    if paused:
        return "a pause"
    if stage_of(queue):
        return "rate_limit"
    gaps = {"delay": delay, "Crawl-delay": crawl_delay, "a slowdown": slowdown}
    return max(gaps, key=gaps.__getitem__)
