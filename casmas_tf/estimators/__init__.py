"""The scikit-learn estimators, and `load`: casmas on lists, arrays and data frames."""
