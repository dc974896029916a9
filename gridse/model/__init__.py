"""The twin as data: its readings, loads and meters, and the objective of one snapshot. Start at `objective.py`."""
