"""What commands read of a job. Nothing here writes to it."""
