"""From readings to voltages: what every twin shares, and the results."""
