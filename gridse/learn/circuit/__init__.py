"""Correct a utility's three-phase circuit against a history."""
