"""What a seed fixes for a whole story: the kind of shop, and how it is crawled."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    layout: str  # "numbered", "cursor", "sitemap" or "watch list"
    source: str  # of an item: its own "page", the "listing", or "both", with the price in `meta`
    fetches_price: bool  # from a second page, with `self.fetch`
    order: str  # "newest first", "oldest first" or "mixed"
    products: int
    per_listing: int
    dead_links: int
    has_carts: bool  # each product's page has a link that robots.txt bars
    has_etags: bool
    has_broken_pages: bool  # a few products give 500 from some night on, for good
    item_key: str | None
    notice_gives_nulls: bool  # or else the spider makes nothing of a ban notice
    budget: int | None
    first_crawl_has_budget: bool
    product_max_age: int | None  # in nights
    listing_max_age: int | None
    busy_nights: int
    faults: tuple[str, ...]
    has_kills: bool
    workers: int


def draw_plan(chance):
    layout = chance.choice(["numbered"] * 3 + ["cursor"] * 2 + ["sitemap"] * 2 + ["watch list"])
    is_chain = layout in ("numbered", "cursor")
    source = chance.choice(["page", "listing", "both"]) if is_chain else "page"
    has_pages = source != "listing"
    item_key = chance.choice(["sku", "sku", "sku", None, "url" if has_pages else None])

    products = chance.randint(20, 50)
    listings = chance.randint(3, 7)
    dead_links = 0 if chance.random() < 0.6 else chance.choice([1, 3, 12])
    fetches_price = source == "page" and products % 3 == 0
    pages = listings + dead_links + products * (has_pages + fetches_price)
    budget = max(2, round(pages * chance.choice([0.2, 0.25, 0.35, 0.5, 0.8])))

    # With no key, nothing could match the items of listings that differ in age.
    listings_may_age = is_chain and (has_pages or item_key)
    return Plan(
        layout=layout,
        source=source,
        fetches_price=fetches_price,
        order=chance.choice(["newest first", "newest first", "oldest first", "mixed"]),
        products=products,
        per_listing=math.ceil(products / listings),
        dead_links=dead_links,
        has_carts=has_pages and chance.random() < 0.25,
        has_etags=chance.random() < 0.5,
        has_broken_pages=has_pages and chance.random() < 0.15,
        item_key=item_key,
        notice_gives_nulls=chance.random() < 0.5,
        budget=budget if chance.random() < 0.65 else None,
        # Nothing tells a first crawl how many requests a page will take.
        first_crawl_has_budget=chance.random() < 0.25 and not fetches_price,
        product_max_age=chance.randint(2, 4) if has_pages and chance.random() < 0.3 else None,
        listing_max_age=chance.randint(2, 3)
        if listings_may_age and chance.random() < 0.15
        else None,
        busy_nights=chance.randint(5, 9),
        faults=tuple(chance.sample(["error", "notice", "waiting room"], chance.randint(0, 3))),
        has_kills=chance.random() < 0.3,
        workers=2 if chance.random() < 0.12 else 1,
    )
