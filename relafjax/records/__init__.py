"""Clips to face crops on disk. Nothing here knows how a dataset is laid out."""
