"""Text, frames, arrays and Parquet to episodes."""
