"""Pure functions from text to tokens, and vocabularies."""
