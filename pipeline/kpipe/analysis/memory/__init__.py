"""Who owns a GPU's memory, and what would fit."""
