"""Passes rewrite a model in place: `plan` orders them, `manager` runs them, `rules` drives them."""
