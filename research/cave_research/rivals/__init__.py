"""The paper's other interpretable classifiers, each as a head over a model's frozen backbone."""
