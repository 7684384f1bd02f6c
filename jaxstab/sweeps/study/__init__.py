"""Study files: one run or a sweep, written in TOML."""
