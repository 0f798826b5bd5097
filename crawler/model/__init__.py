"""Plain data and rules that every other package shares. No I/O but reading settings."""
