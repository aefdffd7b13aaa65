"""A declaration, checked and frozen."""
