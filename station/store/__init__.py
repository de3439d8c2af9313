"""The data folder: SQLite and Blob files. All of the Station's SQL is in this package."""
