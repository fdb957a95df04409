"""Detectors that others trained: what is known of them, and how their checkpoints become our models."""
