"""Which phase each meter is on, from a history of voltages and powers."""

from gridse.learn.start.phases.finding import Phases, find_phases

__all__ = ["Phases", "find_phases"]
