"""The mean of an outcome under an intervention, from a table and a graph."""
