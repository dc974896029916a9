"""Parameters of the synthetic load and PV years."""
