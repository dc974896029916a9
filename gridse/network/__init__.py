"""Networks as arrays, their power flow, and the readers of their files."""
