"""Lengths, a seed and an epoch to batches of rows. Nothing here reads a file."""
