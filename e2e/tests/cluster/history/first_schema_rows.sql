-- Rows of every age, for a database that has had only the first migration.
INSERT INTO capacity_samples
SELECT now() - n * n * interval '15 minutes', gen_random_uuid(), 1000, n, 0, false, n % 17 = 0,
       'a', 'pool-' || n % 3, 'vg', 'lvm', 'thick', 'healthy'
FROM generate_series(1, 200) AS n;

INSERT INTO decisions
SELECT now() - (n * 10 + 2) * interval '1 day', gen_random_uuid(), '1 ms', 'shop', 'db-0', 'uid', 'filter', 'refused', '',
       '[]', '[{"reason": "no-room"}]'
FROM generate_series(0, 49) AS n;

INSERT INTO attachment_events (time, duration, seen_late, id, kind, attachment, attachment_uid, driver, node)
SELECT now() - days * interval '1 day', duration::interval, false, id, kind, '', uid, 'rbd', 'a'
FROM (VALUES (600, '2 s', 'open-attached', 'attached', 'open'),
             (501, '2 s', 'ancient-attached', 'attached', 'ancient'),
             (500, NULL, 'ancient-detached', 'detached', 'ancient'),
             (500, NULL, 'ancient-fence', 'fenced', ''),
             (100, NULL, 'old-fence', 'fenced', ''),
             (30, '2 s', 'old-attached', 'attached', 'old'),
             (29, NULL, 'old-detached', 'detached', 'old')) AS event (days, duration, id, kind, uid);
INSERT INTO open_attachments VALUES ('open');
