"""Questions beyond the posterior: filters, paths, independence, counterfactuals, and networks."""
