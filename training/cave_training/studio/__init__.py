"""The studio: a page on which a model's owner reviews it, names its parts and corrects it."""
