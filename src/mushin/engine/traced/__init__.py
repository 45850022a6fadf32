"""`jit=`: tracing a task once for many cells, and running those in chunks."""
