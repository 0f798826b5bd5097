"""Text for people: amounts with their units, and what must be escaped or hidden."""
