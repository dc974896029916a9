"""The fit of a twin's parameters to a history."""
