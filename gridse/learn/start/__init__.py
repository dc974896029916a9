"""What the fit starts from: screened readings, the loads' prior, phases and a graph."""
