"""Scores, baselines, validation and stress tests."""
