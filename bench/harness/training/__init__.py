"""Fits the verifier's classifier."""
