"""From a request to a page: one chain of layers, in the order of `chain.py`, over a backend."""
