"""The work of a job: adding it, claiming it and settling it, a round at a time."""
