"""Training and counterexample-guided refinement on Gymnasium tasks."""
