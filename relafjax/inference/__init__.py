"""Saved models, and scoring users' files with them."""
