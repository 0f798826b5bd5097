"""Keeping memory flat, however large the job."""
