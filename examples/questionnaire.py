"""Write questionnaire.csv, a synthetic survey: `python examples/questionnaire.py [FILE]`.

800 people in two groups answer 12 items from 1 to 5, and 9 marks an item that was skipped. The items measure
three traits. Among patients only, worry and waking are linked directly.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

ITEMS = ["worry", "tense", "panic", "calm", "sad", "guilt", "empty", "cheerful"]
ITEMS += ["waking", "tired", "restless", "rested"]
WITHIN = {(0, 1): 0.35, (1, 2): 0.3, (0, 2): 0.2, (1, 3): -0.3}
BRIDGES = {(0, 5): 0.2, (6, 9): 0.25, (2, 10): 0.12}
PEOPLE, SKIPPED = 400, 0.02


def opinions(random, extra):
    """Normal scores with these partial correlations."""
    links = {(i + first, j + first): size for (i, j), size in WITHIN.items() for first in (0, 4, 8)}
    precision = np.eye(len(ITEMS))
    for (i, j), size in (links | BRIDGES | extra).items():
        precision[i, j] = precision[j, i] = -size
    scores = random.normal(size=(PEOPLE, len(ITEMS))) @ np.linalg.cholesky(np.linalg.inv(precision)).T
    return scores / scores.std(axis=0)


random = np.random.default_rng(0)
scores = np.vstack([opinions(random, {}), opinions(random, {(0, 8): 0.3})])
answers = np.digitize(scores, [-0.8, 0.0, 0.7, 1.4]) + 1
answers[random.random(answers.shape) < SKIPPED] = 9
table = pd.DataFrame(answers, pd.RangeIndex(1, len(answers) + 1, name="id"), ITEMS)
table.insert(0, "group", np.repeat(["control", "patient"], PEOPLE))
table.to_csv(sys.argv[1] if sys.argv[1:] else Path(__file__).with_suffix(".csv"), lineterminator="\n")
