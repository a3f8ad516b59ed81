"""Tools for many runs: sweep, report, watch and speed."""
