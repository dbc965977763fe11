"""What results show of themselves: sections and charts, and their text, HTML and JSON."""
