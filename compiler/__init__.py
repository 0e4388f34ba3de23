"""Typed program -> normal forms -> proof -> plan -> module text."""
