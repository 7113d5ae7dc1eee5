"""The Evals tab: a grid of cases by variants, and the forms that start an eval."""
