"""Tune a pipeline, with early stopping, on the diabetes table that scikit-learn ships."""

from sklearn.datasets import load_diabetes
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from gbdt_sk import GBDTRegressor

X, y = load_diabetes(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

# Each fit holds out some of its own rows to stop on, and then refits on all of them.
booster = GBDTRegressor(early_stopping=True, learning_rate=0.05)
pipeline = Pipeline([("select", SelectKBest(f_regression)), ("boost", booster)])
grid = {"select__k": [5, 10], "boost__max_leaves": [4, 16]}
search = GridSearchCV(pipeline, grid, cv=3).fit(X_train, y_train)

print(f"Best: {search.best_params_}, with {search.best_estimator_['boost'].n_iter_} rounds")
print(f"Test R2: {search.score(X_test, y_test):.3f}")
