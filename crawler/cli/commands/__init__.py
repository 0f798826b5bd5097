"""Each command, with its options. What one needs it imports as it runs, so `--help` is quick."""
