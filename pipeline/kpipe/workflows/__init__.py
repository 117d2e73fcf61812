"""The public functions. Only these know more than one stage."""
