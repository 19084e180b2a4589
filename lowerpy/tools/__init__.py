"""Whole-model jobs, built on the importers, passes and exporters."""
