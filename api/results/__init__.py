"""The kinds of fit, and what they offer."""
