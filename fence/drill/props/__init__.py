"""Programs that the drill copies to its grounds and lends. Each logs what it really does."""
