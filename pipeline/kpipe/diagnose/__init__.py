"""Read-only probes of the machine, and the tools' failure messages with their remedies."""
