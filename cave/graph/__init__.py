"""The network as a graph, the relevance graph derived from it, and running both."""
