"""The solvers of one snapshot's objective, and the bad-data test and the flows that they share."""
