"""Find the shortcuts in a trained model, and the faults in its data."""
