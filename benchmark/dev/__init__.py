"""What only the maintainers do: publish results, and time the code. It is not installed."""
