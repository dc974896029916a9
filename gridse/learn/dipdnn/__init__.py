"""The DipDNN of a fitted twin. Start at `learning.py`."""
