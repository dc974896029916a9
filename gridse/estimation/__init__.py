"""The learned estimator: physics twin, DipDNN branch, fusion and model file."""
