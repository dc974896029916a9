"""Estimate with the dense twin: a full impedance matrix that knows nothing of wires."""
