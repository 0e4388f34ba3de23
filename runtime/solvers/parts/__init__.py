"""Theta as a sum of shares, each with its own penalty."""
