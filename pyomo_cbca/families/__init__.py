"""Built-in model families on which to compare formulations."""
