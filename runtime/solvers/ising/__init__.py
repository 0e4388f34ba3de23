"""The Ising model, by enumeration."""
