"""The database: a directory of immutable chunks and one small manifest."""
