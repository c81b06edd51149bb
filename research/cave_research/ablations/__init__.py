"""The paper's ablations: other dictionaries of concepts, and how well their cells cluster."""
