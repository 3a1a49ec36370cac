"""From stored proteins to a nearest-neighbor graph, and from that graph to clusters."""
