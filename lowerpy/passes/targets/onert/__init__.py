"""onert's cpu back end."""
