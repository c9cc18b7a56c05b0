"""IVIM-NET and IVIM-BNNET as published."""
