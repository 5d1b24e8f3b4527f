"""The store: Arrow files, and the manifest that says which of them count."""
