"""The built-in tasks: specs, dataset recipes, and the route to each back end."""
