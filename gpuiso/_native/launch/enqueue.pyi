# It has nothing for Python: only other compiled modules call it.
