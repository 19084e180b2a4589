"""Exact rewrites that any target may call for, and the pass that fits a graph with them."""
