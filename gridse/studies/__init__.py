"""Questions put to a trained estimator: what if, and what to do."""
