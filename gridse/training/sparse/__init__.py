"""From a balanced feeder's history to its sparse twin. Start at `learning.py`."""
