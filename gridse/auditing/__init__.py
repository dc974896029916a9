"""Lasting faults of meters and of the network. Evidence adds up over days, so it shows what no one snapshot does."""
