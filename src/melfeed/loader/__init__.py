"""A plan, a recipe and threads, joined into batches for a framework."""
