"""Years of load and PV: synthetic ones, and the layouts of users' own."""
