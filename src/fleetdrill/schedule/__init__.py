"""Jobs on a timetable, triggers on the backend's events, and the messages that both send."""
