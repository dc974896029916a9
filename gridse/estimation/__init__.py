"""From a table of readings to the tables of states and flows."""
