"""Ways to carry batches of cells to the processes that run them."""
