"""The paper's model: a decoder and a volume for each class, trained together."""
