"""What may start when: host lanes, host health and backoff. No I/O."""
