"""Starting a run: its plan, its processes and its signals."""
