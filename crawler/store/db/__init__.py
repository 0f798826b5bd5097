"""The tables, and how each kind of database is opened, upgraded and spoken to."""
