"""A feeder's graph, learned from a history of voltages and powers."""

from gridse.training.topology.conductors import PhaseGraph
from gridse.training.topology.graph import Graph
from gridse.training.topology.learning import learn_graph, learn_phase_graph
from gridse.training.topology.transformers import service_transformers

__all__ = ["Graph", "PhaseGraph", "learn_graph", "learn_phase_graph", "service_transformers"]
