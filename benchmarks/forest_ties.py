"""Counts the labels where the forest port and scikit-learn differ, and how near a tie they are."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from gpu_ports.forest import Forest

rng = np.random.default_rng(0)
training = rng.normal(size=(2000, 21)).astype(np.float32), rng.integers(0, 3, 2000)
table = rng.normal(size=(100_000, 21)).astype(np.float32)

print("trees  min_samples_leaf  exact ties  differ  widest gap  probability error")
for trees, leaf in [(100, 1), (100, 3), (4, 3)]:
    model = RandomForestClassifier(trees, min_samples_leaf=leaf, random_state=0).fit(*training)
    forest, shares = Forest.from_sklearn(model), model.predict_proba(table)
    labels = forest.predict(table)
    ties = np.sum(np.diff(np.sort(shares))[:, -1] == 0)
    differ = np.sum(labels != shares.argmax(axis=1))
    gap = np.max(shares.max(axis=1) - shares[np.arange(len(table)), labels])
    error = np.abs(forest.predict_proba(table) - shares).max()
    print(f"{trees:5}  {leaf:16}  {ties:10,}  {differ:6}  {gap:10.1e}  {error:17.1e}")
