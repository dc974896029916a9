"""Speed beside error, for gridse and for the classical tools."""
