"""Change a trained model without training it again."""
