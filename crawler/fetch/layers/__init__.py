"""The layers of the chain. `fetch/chain.py` has their order."""
