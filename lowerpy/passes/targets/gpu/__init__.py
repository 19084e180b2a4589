"""LiteRT's GPU accelerator."""
