"""The neighbor: a model, the prompt that it is given, and the tenants that it writes."""
