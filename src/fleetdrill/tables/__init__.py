"""The one table reader: a file as people save it, read into checked columns."""
