"""Tokenisation, Unicode normalisation, n-grams and other text processing that methods share."""
