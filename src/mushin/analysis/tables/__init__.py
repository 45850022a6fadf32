"""A paper's table, in each format."""
