"""Score files, and every metric and plot that is computed from them."""
