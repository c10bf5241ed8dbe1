"""The linear path: logistic or ridge regression over hashed n-grams and overlap figures."""
