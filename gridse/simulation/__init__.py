"""Feeders, load and PV years, power flow and meters."""
