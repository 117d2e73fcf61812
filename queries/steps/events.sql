-- The activities that the tables keep, with everything that the models found out about each.
-- kind: 0 kernel, 1 transfer, 2 graph.
CREATE VIEW _every_event AS
SELECT * REPLACE (on_card(work_id, gpu) AS work_id),
    end_ns - start_ns AS duration_ns,
    1 / pass_size AS portion,  -- of its work, which an annotation may declare for a pass of several launches
    on_card(path_id, gpu) AS phase_id
FROM _found;

CREATE VIEW _events AS FROM _every_event WHERE selected;

CREATE MACRO attribution_name(how) AS ['none', 'thread', 'other_thread', 'graph', 'start_end', 'no_call'][how + 1];
CREATE MACRO match_name(matched) AS [NULL, 'order', 'alike', 'duration'][matched + 1];
