"""The commands' work, as functions that return plain results. They wire the other packages together."""
