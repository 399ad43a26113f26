"""`robust`: an ensemble of an encoder, n-grams and nearest neighbours."""
