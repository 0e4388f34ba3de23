"""The registry of groups, atoms and sets, and tests of what extensions claim."""
