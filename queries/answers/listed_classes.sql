-- The classes of each GPU's first rank, the main one first and then by their time.
FROM step_classes QUALIFY rank = min(rank) OVER (PARTITION BY gpu) ORDER BY gpu, is_main DESC, time_share DESC
