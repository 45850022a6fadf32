"""Cells, records, the Dataset builder and errors."""
