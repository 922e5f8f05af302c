"""scikit-learn's side: parameters, labels, tags and saving."""
