"""Make a class's mesh from its photos, given roughly which way each object faces."""
