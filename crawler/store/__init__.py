"""The database: schema, dialects, one transaction per round, and reports."""
