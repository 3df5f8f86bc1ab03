"""A streamed site: PlayCanvas's streamed SOG, and a page that shows it."""
