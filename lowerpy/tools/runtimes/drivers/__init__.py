"""One file for each runtime. They run in the worker, and import nothing of lowerpy."""
