"""From what users have to what a program takes, in three stages.

File to frame: `files` opens it, `cell_grids` or `half_matrices` finds the numbers, and `cells` parses them.
Frame to table: `frames` picks the variables, `tables` and `classes` convert, and `suspicions` checks.
Table to statistic: `statistics` declares each one, and `summaries` computes it.
"""
