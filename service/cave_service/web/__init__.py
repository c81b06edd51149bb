"""HTTP: routes, what they take and give, and what wraps every request."""
