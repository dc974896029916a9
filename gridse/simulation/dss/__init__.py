"""Unbalanced circuits, which OpenDSS solves."""
