-- Which launches took far longer than others of the same work?
SELECT label, start_ns / 1e9 AS at_s, l.duration_ns / 1e3 AS took_us, r.duration_ns / 1e3 AS usual_us
FROM launches l JOIN roofline r USING (work_id) WHERE l.duration_ns > 1.2 * r.duration_ns
ORDER BY l.duration_ns - r.duration_ns DESC LIMIT 10;
