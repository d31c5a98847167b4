"""Prints a query of `their_backend.py`'s store as CSV: python their_export.py FOLDER SQL"""

import csv
import sqlite3
import sys

if __name__ == "__main__":
    rows = sqlite3.connect(f"{sys.argv[1]}/store.db").execute(sys.argv[2])
    writer = csv.writer(sys.stdout)
    writer.writerow(column[0] for column in rows.description)
    writer.writerows(rows)
