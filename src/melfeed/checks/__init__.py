"""The rules that a corpus is held to, and its statistics."""
