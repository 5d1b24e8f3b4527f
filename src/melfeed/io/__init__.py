"""Bytes to arrays and text: audio, archives, alignments and line tables."""
