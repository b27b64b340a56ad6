"""From files, as people save them, to typed Arrow tables."""
