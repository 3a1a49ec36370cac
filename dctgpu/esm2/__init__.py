"""ESM-2: its checkpoint, the batching of sequences, and the forward pass."""
