"""The `Corpus`: its fields and columns, its `Frontend`, and the store on disk."""
