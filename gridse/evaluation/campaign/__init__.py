"""Training, judged on random synthetic feeders under random field conditions. Start at `draw.py`."""
