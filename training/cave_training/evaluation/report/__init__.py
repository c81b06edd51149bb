"""Write an evaluation's results as a report."""
