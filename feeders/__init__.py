"""Tables of the built-in feeders."""
