"""Private learners to study. Their noise is for simulation, and not for releasing data."""
