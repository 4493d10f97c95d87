"""Two collectors that return the same record: one compiled, one on the host."""
