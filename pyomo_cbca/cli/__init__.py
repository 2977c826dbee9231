"""The `pyomo-cbca` command: parsing and printing only."""
