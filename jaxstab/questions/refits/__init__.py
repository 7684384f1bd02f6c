"""Many refits of one table, and what can be read from them."""
