"""Linear models that are fitted exactly: the mean, ridge, the lasso and logistic regression."""
