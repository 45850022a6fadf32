"""Results from elsewhere, as a Dataset: CSV files, DataFrames and dicts."""
