"""Model files, and tables in and out."""
