"""One SQL file for each table: its columns with their meaning, then the query that fills it."""
