"""A feeder's graph, learned from a history of voltages and powers."""

from gridse.learn.start.graph.conductors import PhaseGraph
from gridse.learn.start.graph.graph import Graph
from gridse.learn.start.graph.learning import learn_graph, learn_phase_graph
from gridse.learn.start.graph.transformers import service_transformers

__all__ = ["Graph", "PhaseGraph", "learn_graph", "learn_phase_graph", "service_transformers"]
