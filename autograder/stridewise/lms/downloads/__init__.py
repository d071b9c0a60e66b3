"""From the files of a download to a student's attempts in the course."""
