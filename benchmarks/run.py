"""Run benchmarks: `python benchmarks/run.py [SUITE ...]`. With no names, all of them."""

import importlib
import sys

SUITES = (
    *("logdet", "extra_terms", "untuned", "spectral", "ising", "stacks", "clustering", "vectors", "programs"),
    *(
        "regression",
        "literature",
        "selection",
        "ordinal",
        "routes",
        "startup",
        "scale",
        "cluster",
        "structure",
    ),
    *("portfolio", "comparison", "partitions"),
)

if __name__ == "__main__":
    for name in sys.argv[1:] or SUITES:
        if name not in SUITES:
            sys.exit(f"there is no suite '{name}'; choose from {', '.join(SUITES)}")
        suite = importlib.import_module(name)
        print(f"\n{name}: {suite.__doc__}", flush=True)
        suite.main()
