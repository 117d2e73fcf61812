-- One row per line to paste, for each choice in `tuned`. Its location is in the program as it was before any was pasted.
--
-- Is empty without _tuned_lines.
CREATE TABLE tuned_lines (
    choice VARCHAR,    -- As in `tuned`.
    position INTEGER,  -- Its order within that choice, from 1.
    code VARCHAR,      -- That of its change.
    location VARCHAR,  -- The line of the user's code, or NULL if the model has no name there.
    placement VARCHAR, -- after that line, around it, or in the arguments of the call that is named here.
    snippet VARCHAR    -- The code.
);

FROM _tuned_lines ORDER BY choice DESC, position;
