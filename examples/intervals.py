"""Prediction intervals, on the diabetes table that scikit-learn ships."""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from gbdt_sk import GBDTRegressor

X, y = load_diabetes(return_X_y=True)
X_train, X_rest, y_train, y_rest = train_test_split(X, y, test_size=0.5, random_state=0)
X_spare, X_test, y_spare, y_test = train_test_split(X_rest, y_rest, test_size=0.5, random_state=0)

model = GBDTRegressor(loss="quantile", quantile=[0.1, 0.9]).fit(X_train, y_train)

# Fitted quantiles tend to be too close together. Widen them until they cover 80% of spare rows.
low, high = model.predict(X_spare).T
margin = np.quantile(np.maximum(low - y_spare, y_spare - high), 0.8, method="higher")

low, high = model.predict(X_test).T
print(f"On {len(y_test)} test rows, with a standard error of 0.05:")
print(f"Coverage as fitted: {np.mean((low <= y_test) & (y_test <= high)):.2f}")
print(f"Coverage widened: {np.mean((low - margin <= y_test) & (y_test <= high + margin)):.2f}")
