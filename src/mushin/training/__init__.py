"""Helpers for training with Flax NNX and optax."""
