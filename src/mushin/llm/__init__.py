"""Comparing LLM systems."""
