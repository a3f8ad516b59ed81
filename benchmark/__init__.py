"""What users do with runs: sweep, report, evaluate and watch."""
