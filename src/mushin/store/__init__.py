"""Sweep folders and netCDF files."""
