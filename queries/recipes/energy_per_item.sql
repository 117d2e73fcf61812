-- How many joules does a token or an image cost, phase by phase?
SELECT rank, path, items, items_per_s, energy_per_item_j, energy_low_j / items AS low_j, energy_high_j / items AS high_j, energy_method
FROM phases WHERE items > 0 ORDER BY rank, path;
