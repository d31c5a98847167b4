CREATE INDEX live_runs ON live (stream, boot, sample) WHERE stride > 0;
