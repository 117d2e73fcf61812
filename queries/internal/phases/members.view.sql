-- An activity is a direct member of its innermost push/pop range, and of every start/end range that holds it.
--
-- Runs in parts.
SELECT phase_range_id AS member_of, e.* FROM _events_with_work e
    WHERE phase_range_id IN (SELECT range_id FROM _ranges WHERE kind = 'push_pop')
UNION ALL
SELECT s.range_id, e.* FROM _span_members s JOIN _events_with_work e USING (activity_id)
