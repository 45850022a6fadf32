"""Knowing values by their content, and code by what it does."""
