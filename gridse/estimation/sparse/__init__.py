"""The sparse twin of a balanced feeder. `objective.py` states the problem that its two solvers solve."""
