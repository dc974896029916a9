"""The classical estimators that gridse is measured against."""
