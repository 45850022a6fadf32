"""Plans a sweep and runs its cells."""
