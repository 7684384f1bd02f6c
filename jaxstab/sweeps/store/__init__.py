"""The folder that holds a sweep. docs/store.md describes its format."""
