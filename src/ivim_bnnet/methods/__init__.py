"""Fitting methods: their contract, their registry and one file for each."""
