"""`tail`: probabilities too small for plain trials, by multilevel splitting."""
