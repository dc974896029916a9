"""Fit the dense twin, a full impedance matrix, to a history."""
