"""`tecc.tune`: measures schedules near a first one, in processes that may crash."""
