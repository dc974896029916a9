"""The estimator's problem as a linear system, in which the fit and the audit try errors at any place."""
