"""What may start when: queues, host health and backoff. No I/O, and the clock is passed in."""
