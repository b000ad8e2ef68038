"""The search of schedules, and the other ways of choosing who goes next."""
