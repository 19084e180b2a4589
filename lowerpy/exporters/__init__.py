"""Write a model that fits its target: as a flatbuffer, an nnpackage or source code."""
