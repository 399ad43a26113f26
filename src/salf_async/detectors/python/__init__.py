"""`python`: the user's own function, model or pipeline."""
