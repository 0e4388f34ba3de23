"""Reductions: from x and a cell test to the range of Q."""
