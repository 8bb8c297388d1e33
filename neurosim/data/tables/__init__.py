"""The readers of tables: delimited text, which may be compressed, ``.xlsx`` workbooks and Parquet."""

from neurosim.data.tables.readers import read_matrix, read_series, read_table

__all__ = ["read_matrix", "read_series", "read_table"]
