"""Long `expand`s, and those of custom operators. Few models need them, so they load on use."""
