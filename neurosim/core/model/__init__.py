"""`Component`, its field annotations, the storage of its fields, and their binding to a frame."""
