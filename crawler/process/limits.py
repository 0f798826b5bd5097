"""This process's limit on open files."""

import resource


def allow_open_files(wanted: int) -> int:
    """Raise the limit if it is lower. Returns how many of `wanted` it now allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed
