"""What a model is: variables, distributions, policies, interventions and the graph."""
