"""Short lessons. Run each from the top of the repository, as in `python -m examples.access_control`."""
