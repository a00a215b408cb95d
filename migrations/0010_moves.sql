CREATE INDEX move_events ON attachment_events (time) WHERE kind IN ('move-started', 'moved', 'move-failed');
