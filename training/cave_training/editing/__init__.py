"""Find what is wrong with a trained model, and change it without training again."""
