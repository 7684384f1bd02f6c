"""Tuned array code. It takes and gives arrays, and knows nothing of trials or learners."""
