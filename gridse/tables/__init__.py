"""Readings and states as tables: schema, units, readers and writers."""
