"""A balanced feeder's graph, learned from a history of voltages and powers."""

from gridse.training.topology.graph import Graph
from gridse.training.topology.learning import learn_graph

__all__ = ["Graph", "learn_graph"]
