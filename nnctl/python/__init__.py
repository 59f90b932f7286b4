"""What Python programs call: training on data in memory, and scikit-learn estimators."""
