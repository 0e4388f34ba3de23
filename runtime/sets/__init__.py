"""Support sets C, each with its prox and its support function, built on a layout."""
