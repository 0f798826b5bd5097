"""What the shop sells, and how that changes. This is the truth that the data is held to."""

import itertools
from dataclasses import dataclass, field


@dataclass
class Product:
    """`title` and `price` are versions: each change gives a number greater than any before."""

    sku: str
    paths: list[str]  # all that it has had, oldest first
    rank: int  # listings are sorted by it
    title: int
    price: int
    changed_on: int  # a night
    redirects: list[str] = field(default_factory=list)  # former paths that give 301
    is_listed: bool = True
    has_page: bool = True
    is_broken: bool = False

    @property
    def path(self):
        return self.paths[-1]


class Stock:
    def __init__(self, plan, chance):
        self.products = []  # also those that are no longer sold
        self.night = 0
        self._plan = plan
        self._chance = chance
        self._versions = itertools.count(1)
        for _ in range(plan.products):
            self._add()

    def live(self):
        """What a visitor finds today, in the order of the listings."""
        listed = [product for product in self.products if product.is_listed]
        return sorted(listed, key=lambda product: product.rank)

    def change(self):
        """Makes one night's changes, and returns them in words."""
        chance = self._chance
        changes = [self._add() for _ in range(chance.choice([0, 1, 2, 3, 3]))]
        for change, odds, most in [
            (self._reprice, 0.9, 6),
            (self._retitle, 0.6, 4),
            (self._reorder, 0.25, 3),
            (self._rename, 0.3, 3),
            (self._rename, 0.04, 12),
            (self._remove, 0.5, 3),
            (self._remove, 0.04, 12),
            (self._break, 0.3 if self._plan.has_broken_pages else 0, 1),
        ]:
            live = self.live()
            if chance.random() < odds and len(live) > most:
                changes += map(change, chance.sample(live, chance.randint(1, most)))
        removed = [product for product in self.products if not product.is_listed]
        if removed and chance.random() < 0.2:
            changes.append(self._bring_back(chance.choice(removed)))
        return changes

    def _add(self):
        sku = f"p{len(self.products)}"
        version = next(self._versions)
        rank = {"newest first": -version, "oldest first": version}.get(self._plan.order)
        product = Product(
            sku=sku,
            paths=[f"/product/{sku}"],
            rank=rank or self._free_rank(),
            title=version,
            price=version,
            changed_on=self.night,
        )
        self.products.append(product)
        return f"add {sku}"

    def _free_rank(self):
        taken = {product.rank for product in self.products}
        # Within the versions that are used up, so that no later arrival is given the same.
        reach = 10_000 if self._plan.order == "mixed" else next(self._versions)
        sign = -1 if self._plan.order == "newest first" else 1
        return self._chance.choice([n * sign for n in range(1, reach + 1) if n * sign not in taken])

    def _reprice(self, product):
        product.price = next(self._versions)
        product.changed_on = self.night
        return f"price of {product.sku} = {product.price}"

    def _retitle(self, product):
        product.title = next(self._versions)
        product.changed_on = self.night
        return f"title of {product.sku} = {product.title}"

    def _reorder(self, product):
        product.rank = self._free_rank()
        return f"reorder {product.sku}"

    def _rename(self, product):
        has_redirect = self._chance.random() < 0.5
        product.redirects = [*product.redirects, product.path] if has_redirect else []
        product.paths.append(f"/product/{product.sku}-v{next(self._versions)}")
        product.changed_on = self.night
        return f"rename to {product.path} {'with' if has_redirect else 'without'} a 301"

    def _remove(self, product):
        product.is_listed = False
        product.has_page = self._chance.random() < 0.4
        return f"{'delist' if product.has_page else 'remove'} {product.sku}"

    def _bring_back(self, product):
        product.is_listed = True
        product.has_page = True
        product.changed_on = self.night
        return f"bring back {product.sku}"

    def _break(self, product):
        product.is_broken = True
        return f"break {product.sku} for good"
