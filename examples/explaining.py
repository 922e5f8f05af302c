"""Shapley values, on the diabetes table that scikit-learn ships."""

import numpy as np
from sklearn.datasets import load_diabetes

from gbdt_sk import GBDTRegressor

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = GBDTRegressor().fit(X, y)

values = model.shap_values(X)
effects, expected = values[:, :-1], values[0, -1]
order = np.argsort(-np.abs(effects).mean(axis=0))
print(f"The columns that matter most: {', '.join(X.columns[order[:2]])}")

print(f"The first row's prediction, {model.predict(X[:1])[0]:.1f}, is {expected:.1f} plus:")
for column in order:
    print(f"{effects[0, column]:+8.1f} for {X.columns[column]} = {X.iloc[0, column]:g}")
