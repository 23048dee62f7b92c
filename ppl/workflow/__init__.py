"""The work around a fit: selecting rows, checking, predicting, comparing and repeating."""
