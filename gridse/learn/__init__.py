"""From a history of readings to a twin and its DipDNN. Start at `history.py`."""
