"""LiteRT on a CPU."""
