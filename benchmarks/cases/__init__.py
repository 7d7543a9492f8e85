"""One module for each case. Its ``run`` takes the options and returns an ``Outcome``."""
