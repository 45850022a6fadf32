"""Streaming metrics, one file a battery."""
