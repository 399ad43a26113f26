"""`disco`: word graphs pooled by personalised PageRank."""
