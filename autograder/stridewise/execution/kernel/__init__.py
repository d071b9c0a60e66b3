"""The code that runs beside a student's. It never loads the catalog, the seed or the course."""
