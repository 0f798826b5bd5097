"""Runs a job: one worker per process, between the store and the user's code."""
