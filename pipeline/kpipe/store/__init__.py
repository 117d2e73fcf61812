"""The run folder, its manifest, the DuckDB connection and the graph of tables."""
