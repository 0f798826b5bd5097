"""One process of a run: it takes claims from the store, does them, and gives back outcomes."""
