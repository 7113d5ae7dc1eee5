"""What differs between two records."""
