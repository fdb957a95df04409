"""Pallas kernels for NVIDIA cards, on the Mosaic GPU back end. Only a `Form` that uses them imports them."""
