"""`gridse serve`: readings come in as they are made, and states, alarms and envelopes go out."""
