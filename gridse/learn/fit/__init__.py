"""The one fit of a twin. `objective.py` states it, `optimiser.py` solves it, and `priors/` has its priors."""
