"""When the site itself misled the crawler, so that wrong data is not the crawler's fault.

Every excuse is a fact in the site's log. None asks what the crawler made of it.
"""

from dataclasses import dataclass, field


@dataclass
class Visit:
    """What the site told one run."""

    hits: list = field(default_factory=list)
    is_accepted: bool = False  # if not, the crawler may forget what it was shown


def excuse_for_loss(plan, visits, product):
    """Why a live product's item may go, or None."""
    served, since_served = _last(visits, lambda hit: product.sku in hit.served)
    if not served:
        return None
    addresses = {served.path} | {hit.path for hit in _hits(visits) if hit.location == served.path}
    if any(hit.path in addresses and hit.status == 404 for hit in _hits(since_served)):
        return "the URL at which it was last served has since answered 404"
    is_empty = plan.source == "listing" or not plan.notice_gives_nulls
    if is_empty and any(_count_notices(visit, served.path) >= 2 for visit in since_served):
        return "the URL at which it was last served answered twice with no item"
    if plan.source != "listing" and _moved_out_of_reach(product, served, since_served):
        return "it has moved, and its new URL turned the crawler away"

    shown, since_shown = _last(visits, lambda hit: product.sku in hit.shown)
    if not shown:
        return None
    if any(hit.place is not None for visit in since_shown for hit in _notices(visit)):
        return "since it was last shown, a listing answered 200 with nothing on it"
    answers = [hit for hit in _hits(since_shown) if hit.place == shown.place]
    if answers and answers[-1].fault and answers[-1].path == shown.path:
        return None  # for all that the crawler knows, it is still there
    if _count_tours(since_shown) >= 3:
        return "three times over, every listing was requested, and none had it"
    is_keyless = plan.source == "listing" and not plan.item_key
    if is_keyless and answers and any(hit.fault for hit in visits[-1].hits):
        return "it left its listing while another failed, and with no key that looks like a change"
    return None


def _hits(visits):
    return [hit for visit in visits for hit in visit.hits]


def _last(visits, matches):
    """The last such hit in an accepted run, and the visits after that run."""
    for index, visit in reversed(list(enumerate(visits))):
        found = [hit for hit in visit.hits if matches(hit)]
        if found and visit.is_accepted:
            return found[-1], visits[index + 1 :]
    return None, []


def _notices(visit):
    """Ban notices that could pass for real pages, since other pages looked as usual.

    A run that got nothing else was plainly turned away, and proves nothing.
    """
    if not any(hit.served or hit.shown for hit in visit.hits):
        return []
    return [hit for hit in visit.hits if hit.fault == "notice"]


def _count_notices(visit, path):
    return sum(hit.path == path for hit in _notices(visit))


def _moved_out_of_reach(product, served, visits):
    """Only its page could have told the crawler that the new URL is the same product."""
    later_paths = product.paths[product.paths.index(served.path) + 1 :]
    return any(
        hit.path in later_paths and (hit.fault or hit.status == 404) for hit in _hits(visits)
    )


def _count_tours(visits):
    """How often the front page answered, and every listing that it leads to was requested."""
    tours = 0
    places = set()
    ends = set()
    for visit in visits:
        for hit in visit.hits:
            if hit.place is None or (hit.place == 0 and hit.fault):
                continue
            places.add(hit.place)
            if hit.is_end:
                ends.add(hit.place)
        if any(places.issuperset(range(end)) for end in ends):
            tours += 1
            places.clear()
            ends.clear()
    return tours
