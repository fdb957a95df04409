"""A table of results as a set of training runs."""
