"""What must be true of the data, by the stock and the site's log alone."""

from collections import defaultdict

from oracle_excuses import excuse_for_loss
from oracle_site import BARRED, ORIGIN

VERSIONS = ("title", "price")


class Judge:
    def __init__(self, plan, stock, tell):
        self.rows = []  # what readers got at the last look
        self._plan = plan
        self._stock = stock
        self._tell = tell
        self._newest = defaultdict(int)  # the greatest version ever read, by identity and field

    def look(self, rows, visits):
        """Checks what readers get after a command."""
        self._check_no_nulls(rows)
        self._check_no_loss(rows, visits)
        self._check_no_doubles(rows)
        self._check_time_runs_forward(rows)
        if not visits[-1].is_accepted:
            assert _contents(rows) == _contents(self.rows), "LEAK: an unaccepted run changed items"
        self.rows = rows

    def wrong_rows(self):
        """Those that a fresh crawl of a healthy site would not give."""
        unmatched = [self._item_of(product) for product in self._stock.live()]
        wrong = []
        for row in self.rows:
            if _content(row) in unmatched:
                unmatched.remove(_content(row))
            else:
                wrong.append(row)
        return wrong

    def missing_skus(self):
        """Of the live products that the site is able to serve."""
        found = {row["sku"] for row in self.rows}
        servable = [product.sku for product in self._stock.live() if not product.is_broken]
        return [sku for sku in servable if sku not in found]

    def is_right(self):
        """Only a product whose page is broken may be out of date, and it must say so."""
        broken = {one.sku for one in self._stock.products if one.is_broken}
        wrong = [row for row in self.wrong_rows() if not (row["sku"] in broken and row["_stale"])]
        return not wrong and not self.missing_skus()

    def _check_no_nulls(self, rows):
        # Nothing tells a crawler that nulls are unusual for a page that it has no item from.
        # Such a row is forgiven here, but the data is not right until it has gone.
        had_items = {row["_url"] for row in self.rows if row["sku"]}
        for row in rows:
            is_forgiven = not row["sku"] and row["_url"] not in had_items
            assert is_forgiven or None not in _content(row).values(), f"NULL: {row}"

    def _check_no_loss(self, rows, visits):
        gone = {row["sku"] for row in self.rows} - {row["sku"] for row in rows}
        lost = []
        for product in self._stock.live():
            if product.sku not in gone:
                continue
            if excuse := excuse_for_loss(self._plan, visits, product):
                self._tell(f"  excused the loss of {product.sku}: {excuse}")
            else:
                lost.append(product.sku)
        assert not lost, f"LOST: the live products {lost} are gone"

    def _check_no_doubles(self, rows):
        copies = defaultdict(list)
        for row in rows:
            if row["sku"]:
                copies[self._identity(row)].append(row)
        for same in copies.values():
            assert len(same) == 1 or self._are_old_and_new(same), f"DOUBLED: {same}"

    def _are_old_and_new(self, rows):
        """With no key, a changed item cannot be matched with the one that a failed listing kept."""
        if self._plan.item_key or self._plan.source != "listing":
            return False
        versions = {(row["title"], row["price"]) for row in rows}
        current = [row for row in rows if not row["_stale"]]
        return len(versions) == len(rows) and len(current) <= 1

    def _check_time_runs_forward(self, rows):
        before = _contents(self.rows)
        for row in rows:
            if not row["sku"] or _content(row) in before:
                continue
            for name in VERSIONS:
                value = (self._identity(row), name)
                newest = self._newest[value]
                assert row[name] >= newest, f"BACK IN TIME: {name} was {newest}, and now: {row}"
                self._newest[value] = row[name]

    def _identity(self, row):
        """Unless the key is the SKU, a product at a new URL is another item."""
        return row["sku"] if self._plan.item_key == "sku" else (row["sku"], row.get("url"))

    def _item_of(self, product):
        item = {"sku": product.sku, "title": product.title, "price": product.price}
        return item if self._plan.source == "listing" else {"url": ORIGIN + product.path, **item}


def check_requests(visit, budget):
    paths = {hit.path for hit in visit.hits}
    barred = [path for path in paths if path.startswith(BARRED)]
    assert not barred, f"BARRED: {barred} were requested"
    # A retry has the same path, and a hop has one that a redirect named.
    pages = paths - {hit.location for hit in visit.hits}
    # When pages give 500, one that worked before is asked for, to learn whether the site is down.
    probes = any(hit.status == 500 for hit in visit.hits)
    assert not budget or len(pages) - probes <= budget, (
        f"OVER BUDGET: {len(pages)} pages, of {budget}"
    )


def _content(row):
    return {name: value for name, value in row.items() if not name.startswith("_")}


def _contents(rows):
    return sorted(map(_content, rows), key=lambda content: str(sorted(content.items())))
