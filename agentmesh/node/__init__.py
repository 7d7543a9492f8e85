"""One process of a mesh: its runners, its housekeeping and its schedules."""
