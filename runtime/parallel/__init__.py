"""Threads, executors, and the order in which parts are solved."""
