"""From a Dataset to comparisons, tables and figures."""
