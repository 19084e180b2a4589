"""Passes rewrite a model in place. `pipeline` orders them, `manager` runs them, `rules` drives rewrites."""
