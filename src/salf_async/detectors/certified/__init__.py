"""`certified`: a linear model with bounded weights, and a certified radius for each prediction."""
