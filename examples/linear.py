"""A sparse logistic regression, on the Wisconsin breast cancer table that scikit-learn ships."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from gbdt_sk import LinearBoosterClassifier

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

model = LinearBoosterClassifier(reg_alpha=0.01).fit(X_train, y_train)
print(f"Test accuracy: {model.score(X_test, y_test):.3f}")
for name, coefficient in zip(model.coef_names_, model.coef_[0], strict=True):
    if coefficient:
        print(f"{coefficient:+.4f} {name}")
