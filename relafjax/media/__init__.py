"""Reads images and videos, finds faces and crops them. Never imports JAX, so that workers start fast."""
